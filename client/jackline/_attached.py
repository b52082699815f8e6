"""What a session's handle and its runs share: a hold on a channel, and one subscription to the transcript."""

import weakref
from typing import Any

from jackline_journal._transcript import TranscriptState
from jackline_protocol._services import TRANSCRIPT

from ._calls import Calls
from ._channel import Channel
from ._errors import Closed
from ._records import ConnectionState
from ._subscription import Subscription
from ._watch import Watch


class _Hold:
    """All that a handle must give back. It does not refer to the handle, so it can be released once that is gone."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.is_released = False
        self.subscriptions = weakref.WeakSet[Subscription]()
        self.state = Watch(channel.state.value)
        channel.holders[self] = self.state

    def release(self) -> None:
        if self.is_released:
            return
        self.is_released = True
        del self.channel.holders[self]
        for subscription in list(self.subscriptions):
            self.channel.subscriptions.remove(subscription)
        self.state._set(ConnectionState("closed", "the session was closed"))
        self.state._end()
        if not self.channel.holders:
            self.channel.close(Closed("the session was closed"))


class Attached:
    """All handles to one session share its channel, which closes when the last of them is closed or dropped."""

    def __init__(self, calls: Calls, channel: Channel) -> None:
        self.calls = calls
        self._hold = _Hold(channel)
        self._followed: Subscription | None = None

    def __del__(self) -> None:
        # Not `weakref.finalize`, whose global registry would keep a closed client alive through its subscriptions.
        if not self._hold.is_released:
            self.calls.context.call_soon(self._hold.release)

    @property
    def channel(self) -> Channel:
        if self._hold.is_released:
            raise Closed("the session was closed")
        return self._hold.channel

    @property
    def state(self) -> Watch[ConnectionState]:
        self._hold.channel.start()
        return self._hold.state

    def close(self) -> None:

        self._hold.release()

    async def aclose(self) -> None:
        self.close()
        if not self._hold.channel.holders:
            await self._hold.channel.stopped()

    async def change(self, service: str, member: str, *args: Any, key: str | None) -> Any:
        return await self.calls.call(self.channel, service, member, args, key=key)

    async def read(self, service: str, member: str, *args: Any, patient: bool = False) -> Any:
        return await self.calls.read(self.channel, service, member, *args, patient=patient)

    async def subscribe(self, service: str, member: str, *, keyed: bool) -> Subscription:
        subscription = await self.calls.subscribe(self.channel, service, member, keyed=keyed)
        subscription._keeps = self
        self._hold.subscriptions.add(subscription)
        if self._hold.is_released:
            self._hold.channel.subscriptions.remove(subscription)
        return subscription

    async def transcript_after(self, version: int) -> tuple[int, TranscriptState]:
        """The next state of the transcript. All runs share one subscription, so a dropped loop leaves nothing."""
        while True:
            if self._followed is None:
                self.channel.usable()
                self._followed = self.channel.subscriptions.add(TRANSCRIPT, "state", False)
                self._hold.subscriptions.add(self._followed)
            followed = self._followed
            if not await followed._newer_than(version):
                raise Closed("the session was closed")
            version = followed._version
            if (state := followed.value) is not None:
                return version, state
