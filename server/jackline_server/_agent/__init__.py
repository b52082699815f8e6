"""The coding agent, hosted as two session services: `Agent` takes what clients ask, and `Transcript` shows the result.

Other parts use the names here. `replay` and the ACP engine are slow to load, so those are imported by name.
"""

from .activity import activity_of
from .checkpoints.stores import Checkpoints
from .engines.turn import Engine, EngineError, Turn
from .hooks import Hooks, ModelRequest, ToolUse
from .imported import ImportedHistory
from .models.base import ModelError, Provider, ProviderRequest, Reply, ToolSpec, UserMessage
from .models.registry import key_variable
from .models.script import ScriptProvider
from .models.vendors import VENDORS
from .runtime import NO_MODEL, Runtime
from .sandbox import is_wanted as wants_sandbox
from .sandbox import working_bubblewrap
from .service import Agent, Compacting, Prompt, Steering
from .session_files import SessionFiles
from .settings import AgentSettings, invalid
from .tool_service import ToolCalls
from .tools.base import Tool
from .tools.builtin import builtin_tools
from .tools.pools import Pool, Share
from .tools.processes import command_environment
from .tools.reaper import end_marked
from .transcript.service import Transcript
