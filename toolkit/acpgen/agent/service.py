"""What the handlers of both versions share: sign-in, extensions, and the way to the sessions."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from acpgen.agent.declared import Declared
from acpgen.agent.peer import Peer
from acpgen.rpc.errors import Code, RemoteError, RpcError, UsageError, ungrouped
from acpgen.rpc.handler import Route
from acpgen.rpc.log import log_failure

if TYPE_CHECKING:
    from acpgen.agent.live import Live
    from acpgen.agent.sessions import Sessions


def invalid(reason: str) -> RpcError:
    return RpcError(Code.INVALID_PARAMS, f"Invalid params: {reason}")


class Service:
    """One connection's agent. The session code loads only when it is needed, so that `initialize` is quick."""

    def __init__(self, declared: Declared, peer: Peer) -> None:
        self.declared = declared
        self.peer = peer
        self._logged_in = self._admitted = False

    @cached_property
    def sessions(self) -> "Sessions":
        from acpgen.agent.sessions import Sessions

        return Sessions(self.declared, self.peer)

    async def admit(self) -> "Sessions":
        """The sessions, if the client is signed in (CAP-3)."""
        if await self.auth_state() == "unauthenticated":
            raise RpcError(Code.AUTH_REQUIRED, "Authentication required")
        return self.sessions

    @asynccontextmanager
    async def holding(self, session_id: str) -> AsyncIterator["Sessions"]:
        """`admit`, for a resume or delete. It takes its place first, so that a slow check lets nothing pass it."""
        async with self.sessions.alone(session_id):
            yield await self.admit()

    async def active(self, session_id: str) -> "Live":
        """An open session. The sign-in is not checked anew, as a wait could reorder prompts."""
        await self.sessions.after_earlier(session_id)
        return (self.sessions if self._admitted else await self.admit()).active(session_id)

    async def auth_state(self) -> Literal["authenticated", "unauthenticated", "not_required"]:
        check = self.declared.signed_in
        if not self.declared.needs_sign_in:
            return "not_required"
        self._admitted = bool(await check(self.peer)) if check else self._logged_in
        return "authenticated" if self._admitted else "unauthenticated"

    async def login(self, method_id: str) -> None:
        login = self.declared.logins.get(method_id)
        if login is None or login.function is None:  # CAP-4
            raise invalid("methodId is not a method that the agent signs in with")
        try:
            with ungrouped():
                succeeded = await login.function(self.peer)
            if not isinstance(succeeded, bool):
                raise UsageError("a login function must return True or False")
        except Exception as error:
            if isinstance(error, RpcError) and not isinstance(error, RemoteError):
                raise
            log_failure("a login function", error)
            succeeded = False
        if not succeeded:
            raise RpcError(Code.AUTH_REQUIRED, "Sign-in failed")
        self._logged_in = True

    async def logout(self) -> None:
        self._logged_in = self._admitted = False
        if self.declared.logout:
            await self.declared.logout(self.peer)

    def routes(self, own: list[Route]) -> list[Route]:
        extensions = self.declared.extensions.items()
        return own + [Route(method, partial(self._extend, handle)) for method, handle in extensions]

    async def _extend(self, handle: Callable[[Peer, Any], Awaitable[Any]], params: Any) -> Any:
        await self.admit()
        return await handle(self.peer, params)

    async def close(self) -> None:
        if "sessions" in vars(self):
            await self.sessions.close_all()
