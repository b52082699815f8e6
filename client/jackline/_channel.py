"""A way to the server, or to one session, that outlives its links: it connects, attaches and subscribes again."""

import copy
import math
from functools import partial

import anyio

from jackline_protocol import ProtocolValidationError, Replica
from jackline_protocol._messages import VERSION, Attachment, ServiceUpdate, SessionTarget, WireError
from jackline_protocol._services import ACCESS, CONTROL, DIRECTORY, MANAGEMENT, SESSIONS

from ._context import Backoff, ClientContext
from ._errors import (
    BadCertificate,
    Closed,
    ConnectError,
    ConnectionLost,
    FatalError,
    JacklineError,
    NotSent,
    ServerError,
    SessionRemoved,
    Unauthorized,
    WrongServer,
    WrongVersion,
    parse_result,
)
from ._link import ServerLink, Target
from ._records import Access, ConnectionState, SessionInfo, _Value
from ._subscription import Subscriptions
from ._transport import describe_failure
from ._watch import Signal, Watch

TOKEN_FUNCTION_FAILED = "the token's function failed"
_GREETING_TIMEOUT = 5.0
_NO_TOKEN = "the server needs a token: pass token= (for the command, set JACKLINE_TOKEN or --token-file)"
_BAD_TOKEN = "the token is wrong, expired or revoked: `jackline token create` on the server makes a new one"


class _ListedSession(_Value, frozen=True):
    service_id: str


class _DirectoryState(_Value, frozen=True):
    sessions: list[SessionInfo]


def incarnation_of(session: SessionInfo) -> str:
    """What tells a session from an earlier one with its id. A plain Pi server offers only the time of creation."""
    return session.incarnation or str(session.created_at)


def _was_turned_away(link: ServerLink, *, can_renew: bool) -> bool:
    """Of its answers only the first counts, since a user's service may have a code of the same name.

    A token that was accepted and has ended since is no reason to give up, if another can be had.
    """
    errors = (None if can_renew else link.refusal, link.first_response and link.first_response.error)
    return any(isinstance(error, WireError) and error.code == "unauthorized" for error in errors)


class Channel:
    def __init__(self, context: ClientContext, session_id: str | None = None, incarnation: str | None = None) -> None:
        self.session_id = session_id
        self.state = Watch(ConnectionState("connecting"))
        self.holders: dict[object, Watch[ConnectionState]] = {}  # each handle's own view of `state`
        self.note = partial(context.note, session_id)
        self.was_answered = False  # by a server, even if only to refuse
        self._chores = Signal()
        self.subscriptions = Subscriptions(self.note, self._chores.notify)
        self._context = context
        self.incarnation = incarnation
        self._known = incarnation is not None  # the session is known to have existed
        self._backoff = Backoff(context.random)
        self._scope = anyio.CancelScope()
        self._stopped: anyio.Event | None = None
        self._link: ServerLink | None = None
        self._attachment_id: str | None = None
        self._target: Target | None = None  # set while calls can go out
        self._failure: JacklineError | None = None

    def start(self) -> None:
        if self._context.closed:
            self.close(Closed("the client was closed"))
        elif self._stopped is None and self._failure is None:
            self._stopped = anyio.Event()
            self._context.tasks.start_soon(self._run, self._stopped)

    @property
    def has_ended(self) -> bool:
        return self._failure is not None

    def usable(self) -> tuple[ServerLink, Target] | None:
        """The link and the target for a call, if there are any now. Raises if there never will be."""
        self.start()
        if self._failure is not None:
            raise copy.copy(self._failure)
        if self._link is None or self._target is None or self._link.close_reason is not None:
            return None
        return self._link, self._target

    async def ready(self) -> tuple[ServerLink, Target]:
        while (route := self.usable()) is None:
            await self.state._signal.wait()
        return route

    def leads_to(self, target: Target) -> bool:
        return self._target is target

    def gave_up_waiting(self, *, sent_before: bool) -> NotSent | ConnectionLost:
        """`sent_before`: an earlier try of the same call left, though it did nothing."""
        reason = self.state.value.reason or "an earlier change is still being resolved"
        waited = f"after waiting {self._context.reconnect_timeout:g} s for the link: {reason}"
        return ConnectionLost(f"nothing was done, {waited}") if sent_before else NotSent(f"nothing was sent, {waited}")

    def close(self, failure: JacklineError) -> None:
        if self._failure is not None:
            return
        self._failure = failure
        if self._link is not None:
            self._link.close(str(failure))
        self._scope.cancel()
        self.subscriptions.end(None if isinstance(failure, Closed) else failure)
        self._become(ConnectionState("closed", str(failure)))

    def _become(self, state: ConnectionState) -> None:
        for watch in (self.state, *self.holders.values()):
            watch._set(state)
            if state.status == "closed":
                watch._end()

    async def stopped(self) -> None:
        if self._stopped is not None:
            await self._stopped.wait()

    async def _run(self, stopped: anyio.Event) -> None:
        try:
            with self._scope:
                while True:
                    reason = await self._connect()
                    last_try = math.inf if self._context.server_id else self._context.first_try_until
                    if anyio.current_time() >= last_try:
                        self.close(ConnectError(reason))
                    self._suspend(reason)
                    with anyio.CancelScope(deadline=last_try):
                        await self._backoff.sleep()
        finally:
            self.close(Closed("the client was closed"))
            stopped.set()

    async def _connect(self) -> str:
        """Make one link and use it for as long as it lasts. Returns why it ended."""
        try:
            with anyio.fail_after(self._context.reconnect_timeout):
                token = await self._context.current_token()
        except Exception as error:  # its text may hold a secret
            self.note("connect_failed", reason=(reason := f"{TOKEN_FUNCTION_FAILED} with {type(error).__name__}"))
            return reason
        deadline = anyio.current_time() + _GREETING_TIMEOUT
        try:
            with anyio.fail_after(deadline - anyio.current_time()):
                stream = await self._context.connector()
        except Exception as error:  # a user's connector can fail in any way
            reason = "it did not answer" if isinstance(error, TimeoutError) else describe_failure(error)
            self.note("connect_failed", reason=reason)
            if isinstance(error, BadCertificate):
                self.close(error)
            return reason
        link = self._link = ServerLink(stream, self._context.heartbeat, self._on_push)
        try:
            await link.run(partial(self._use, link, token, deadline))
        finally:
            self.note("closed", reason=link.close_reason, attachment_id=self._attachment_id)
            self._link = self._attachment_id = None
        self.was_answered = bool(link.server_id) or link.refusal is not None
        if link.refusal is not None and link.refusal.code == "version":
            self.close(WrongVersion(f"the server does not speak protocol version {VERSION}: upgrade the older side"))
        elif _was_turned_away(link, can_renew=callable(self._context.access_token)):
            self.close(Unauthorized(_NO_TOKEN if self._context.access_token is None else _BAD_TOKEN))
        return str(link.close_reason)

    async def _use(self, link: ServerLink, token: str | None, deadline: float) -> None:
        try:
            with anyio.fail_after(deadline - anyio.current_time()):
                await link.greeted.wait()
                await self._identify(link, token)
            await self._keep_up(link)
        except TimeoutError:
            link.close("it did not answer")
        except FatalError as error:
            self.close(error)
        except ServerError as error:
            if error.code == "session_not_found" and self._known:
                self.close(self._removed())
            elif (
                error.code not in ("server_draining", "unauthorized")
                and self.session_id is not None
                and not self._known
            ):
                self.close(error)
            link.close(str(error))
        except JacklineError as error:
            link.close(str(error))

    async def _identify(self, link: ServerLink, token: str | None) -> None:
        context = self._context
        if context.server_id not in ("", link.server_id):
            raise WrongServer(f"server {link.server_id} now answers in place of {context.server_id}: connect anew")
        if token is not None:
            context.access = parse_result(await link.ask(ACCESS, "authenticate", token), Access)
        if self.session_id is None:
            catalogue = parse_result(await link.ask(CONTROL, "catalogue"), list[_ListedSession])
            context.services = frozenset(entry.service_id for entry in catalogue)
        context.server_id = link.server_id
        self.note("connected", server_id=link.server_id)

    async def _keep_up(self, link: ServerLink) -> None:
        """Restore the attachment and the subscriptions, now and whenever one of them is lost."""
        repairs = Backoff(self._context.random)
        while True:
            if self._target is None:
                self._target = await self._attach(link)
            if self._target is not None:
                self.subscriptions.resume(link, self._target)
                self._become(ConnectionState("connected"))
                self.state._signal.notify()
                self._backoff.working()
                repairs.working()
                await self._chores.wait()
            await repairs.sleep()

    async def _attach(self, link: ServerLink) -> Target | None:
        if self.session_id is None:
            return {"serverId": link.server_id}
        await link.ask(MANAGEMENT, "attach", self.session_id)
        attachment_id = self._attachment_id
        # Asked after attaching: if the session is replaced in between, the attachment ends too.
        if (session := await self._look_up(link)) is not None:
            found = incarnation_of(session)
            if self.incarnation not in (None, found):
                raise self._removed()
            self.incarnation = found
        self._known = True
        if attachment_id is None or attachment_id != self._attachment_id:
            return None
        return {"serverId": link.server_id, "sessionId": self.session_id, "attachmentId": attachment_id}

    async def _look_up(self, link: ServerLink) -> SessionInfo | None:
        if SESSIONS in self._context.services:
            return parse_result(await link.ask(SESSIONS, "get", self.session_id), SessionInfo)
        if DIRECTORY not in self._context.services:
            return None
        subscription_id = f"s{link.new_id()}"
        snapshot = await link.ask(CONTROL, "subscribe", subscription_id, DIRECTORY, "singleton")
        await link.ask(CONTROL, "unsubscribe", subscription_id)
        try:
            replica = Replica(snapshot)
        except ProtocolValidationError as error:
            raise JacklineError(f"the server's list of sessions is not valid: {error}") from None
        if None not in replica.keys():  # noqa: SIM118
            return None
        listed = parse_result(replica.states().get("state"), _DirectoryState).sessions
        return next((session for session in listed if session.session_id == self.session_id), None)

    def _removed(self) -> SessionRemoved:
        return SessionRemoved(f"session {self.session_id} was removed")

    def _on_push(self, message: Attachment | ServiceUpdate) -> None:
        if isinstance(message, ServiceUpdate):
            self.subscriptions.update(message)
        elif self.session_id is not None:
            self._on_attachment(message.attachment)

    def _on_attachment(self, attachment: SessionTarget | None) -> None:
        attachment_id = attachment.attachment_id if attachment and attachment.session_id == self.session_id else None
        if attachment_id != self._attachment_id:
            self._attachment_id = attachment_id
            self.note("attachment", attachment_id=attachment_id)
            if self._target is not None:
                self._suspend("the server ended the attachment")
                self._chores.notify()

    def _suspend(self, reason: str) -> None:
        self._target = None
        if self._failure is None:
            self.subscriptions.suspend()
            first = self.state.value.status == "connecting"
            self._become(ConnectionState("connecting" if first else "reconnecting", reason))
