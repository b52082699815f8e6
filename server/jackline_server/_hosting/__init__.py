"""Hosting: who may call what, in which order, with which receipt, and who hears of each update.

Other parts use only the names here.
"""

from .accounts import Accounts, Activity, size_of, today
from .caller import Caller, Peer
from .change import Change, PendingChange
from .control import Control
from .dispatcher import Dispatcher, ticket_for
from .errors import ServiceError, not_found, over_limit
from .frame_memory import FREE_OF_CHARGE
from .host import Host
from .invocation import Invocation, Unrecorded
from .limits import MIB, Count, Dollars, Limits, Seconds, about
from .members import Access, fresh_result, methods_of
from .notifier import Notifier
from .permissions import OWNER, Grant
from .send_queue import SendQueue
from .service import Service, for_members, local, read, transactional
from .session import HostedSession, ServiceFactory, Session
from .state import State, StateFeed, Subscriber
from .tokens import Tokens
