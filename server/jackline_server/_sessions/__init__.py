"""Sessions: where each is served, its life in memory, and the services that manage sessions and tokens.

Other parts use only the names here.
"""

from .access import AccessControl
from .directory import SIZE as DIRECTORY_SIZE
from .directory import Directory
from .lifecycle import Lifecycle
from .listing import Listing
from .probe import Probe
from .pruning import keep_pruning
from .registry import Registry
from .routing import LocalSessions, Routing
from .services import Management, Receipts, Sessions
from .sweeper import Sweeper
from .uploads import Uploads
from .wanted import ToolFinder
