"""Whether one connection's client is signed in to the agent's provider."""

import os
import sys
from typing import Any, Literal

from acpgen import v2
from acpgen.agent._declared import Declared, Login, invalid
from acpgen.agent._peer import Peer
from acpgen.rpc.errors import Code, RpcError, UsageError, lone
from acpgen.rpc.log import log_failure

_TERMINAL_AUTH = "terminal-auth"
"""The key in `_meta` by which a client asks for a sign-in command, as Zed does, and under which it gets one."""


class SignIn:
    def __init__(self, declared: Declared, peer: Peer) -> None:
        self._declared = declared
        self._peer = peer
        self._logged_in = False
        self.admitted = not declared.needs_sign_in
        """Whether the last check of a request passed."""

    async def state(self) -> Literal["authenticated", "unauthenticated", "not_required"]:
        """Asking changes nothing."""
        if not self._declared.needs_sign_in:
            return "not_required"
        check = self._declared.signed_in
        return "authenticated" if (await check(self._peer) if check else self._logged_in) else "unauthenticated"

    async def require(self) -> None:
        if self._declared.needs_sign_in:
            self.admitted = await self.state() == "authenticated"
            if not self.admitted:
                raise RpcError(Code.AUTH_REQUIRED, "Authentication required")

    async def login(self, method_id: str) -> None:
        if (login := self._declared.logins.get(method_id)) is None:
            raise invalid("methodId is not a method that the agent signs in with")
        try:
            # A client that has run the command in `_meta` may call this next, to learn whether that worked.
            succeeded = await login.function(self._peer) if login.function else await self.state() == "authenticated"
            if not isinstance(succeeded, bool):
                raise UsageError("a login function must return True or False")
        except Exception as error:
            told = self._declared.explain(error)
            if told is not lone(error):
                log_failure("a login function", error)
            raise told or _failed() from None
        if not succeeded:
            raise _failed()
        self._logged_in = True

    async def logout(self) -> None:
        self._logged_in = self.admitted = False
        if self._declared.logout:
            await self._declared.logout(self._peer)

    def methods(self, offered: v2.ClientCapabilities) -> list[v2.AuthMethod]:
        """The ways to sign in that this client can follow."""
        reruns_agent = offered.auth is not None and offered.auth.terminal is not None
        # A client on another machine could not run our command, and should not see it.
        wants_command = (offered.meta or {}).get(_TERMINAL_AUTH) and not self._peer.remote
        found: list[v2.AuthMethod] = []
        for method_id, login in self._declared.logins.items():
            shown: dict[str, Any] = {"method_id": method_id, "name": login.name, "description": login.description}
            meta = {**(login.meta or {}), **(_command(login) if wants_command and not login.function else {})} or None
            if not login.function and reruns_agent:
                env = [v2.EnvVariable(name=name, value=value) for name, value in login.env.items()]
                found.append(v2.AuthMethodTerminal(**shown, args=list(login.args), env=env, meta=meta))
            elif login.function or wants_command:
                found.append(v2.AuthMethodAgent(**shown, meta=meta))
        return found


def _failed() -> RpcError:
    return RpcError(Code.AUTH_REQUIRED, "Sign-in failed")


def _command(login: Login) -> dict[str, Any]:
    """This program's own command line, which the client may run in any folder, and then the login's arguments."""
    own = sys.argv[1:] if getattr(sys, "frozen", False) else sys.orig_argv[1:]
    args = [os.path.abspath(arg) if arg == sys.argv[0] and os.path.exists(arg) else arg for arg in own]
    command = {"label": login.name, "command": sys.executable, "args": [*args, *login.args], "env": dict(login.env)}
    return {_TERMINAL_AUTH: command}
