"""Finding the one channel that all of a client's handles to a session share."""

import weakref

from jackline_protocol._services import SESSIONS

from ._attached import Attached
from ._calls import Calls
from ._channel import Channel, incarnation_of
from ._errors import parse_result
from ._records import SessionInfo


class Handles:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self._channels = weakref.WeakValueDictionary[str, Channel]()

    def hold(self, session_id: str, incarnation: str | None = None) -> Attached:
        """It attaches at its first use. With no `incarnation`, the channel may lead to a session that was removed."""
        channel = self._channels.get(session_id)
        if channel is None or channel.has_ended or incarnation not in (None, channel.incarnation):
            channel = self._channels[session_id] = self.calls.channel_to(session_id, incarnation)
        return Attached(self.calls, channel)

    async def open(self, session_id: str) -> Attached:
        """Returns once it is attached to the session that has this id now."""
        known = self._channels.get(session_id)
        if known is not None and not known.has_ended and await self._is_outdated(known):
            self._channels.pop(session_id, None)
        attached = self.hold(session_id)
        try:
            await self.calls.connected(attached.channel)
        except BaseException:
            attached.close()
            raise
        return attached

    async def _is_outdated(self, channel: Channel) -> bool:
        if channel.incarnation is None:
            return False
        if SESSIONS not in self.calls.context.services:  # a plain Pi server cannot be asked
            return True
        found = await self.calls.read(self.calls.control, SESSIONS, "get", channel.session_id)
        return incarnation_of(parse_result(found, SessionInfo)) != channel.incarnation
