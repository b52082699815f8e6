"""Everything that can be set on a server."""

from typing import Annotated

from ._agent.settings import AgentSettings
from ._hosting.limits import about


class Settings(AgentSettings, kw_only=True, frozen=True):
    """Each field is also a flag, a `JACKLINE_*` variable and a key of the settings file."""

    listen: Annotated[list[str], about("An address to serve: unix://PATH or a bare path.")] = []
    data: Annotated[str | None, about("The folder of the store (default: the user's data folder).")] = None
    probe: Annotated[bool, about("Also serve conformance.probe, for tests of the protocol.")] = False
