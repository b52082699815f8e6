"""The store: it commits a `Transaction`, and runs queries off the event loop.

Other parts use the names here, the queries in `journal`, `labels`, `owners`, `accounts`, `staging`, `receipts` and
`tokens`, the long jobs in `slices` and `erasing`, and the kinds of write in `writes`.
`postgres*` and `move` need an optional dependency, and `backup` needs no server, so those are imported by name.
"""

from .database import Database
from .errors import CommitUnknown, LeaseLost, OverLimit, SessionExists, SessionGone, SessionInUse, StoreAway, StoreError
from .fair_queue import sharer
from .sql import Job, Sql
from .store import Store
