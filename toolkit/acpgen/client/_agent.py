"""The client's handle on an agent."""

import os
from collections.abc import Sequence
from typing import Any

from acpgen import v2
from acpgen._shared.additions import Extra, with_extra
from acpgen._shared.dialer import Dialer
from acpgen._shared.paths import StrPath
from acpgen.client._connection import AgentBase
from acpgen.client._requests import Requests
from acpgen.client._session import Session
from acpgen.client._sessions import McpServer, Sessions, session_setup
from acpgen.client._settings import Settings
from acpgen.client._tools.session_tools import ClientTool, as_tools
from acpgen.client._turn import OfAnyPackage


class AgentConnection(AgentBase):
    """An agent, its sessions and its sign-in. Made by `connect`."""

    def __init__(self, settings: Settings, dialer: Dialer) -> None:
        sessions: Sessions = Sessions(settings, lambda state: Session(self, sessions, state))
        super().__init__(settings, dialer, sessions, Requests(settings, sessions).routes())

    async def new_session(
        self,
        cwd: StrPath = os.curdir,
        *,
        additional_directories: Sequence[StrPath] = (),
        mcp_servers: Sequence[McpServer] = (),
        tools: Sequence[ClientTool] = (),
        system_prompt: v2.SystemPrompt | OfAnyPackage | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> Session:
        """Start a conversation.

        Args:
            mcp_servers: Servers that the agent starts or connects to.
            tools: Functions, and servers of the `mcp` package, that run in this program when the agent calls them.

        Raises:
            CapabilityError: The agent cannot use one of the servers, or has no way to reach the tools.
            SignInRequired: Call `login` first.
        """
        setup = with_extra(session_setup(cwd, additional_directories, mcp_servers, system_prompt, meta), extra)
        session: Session = (await self._sessions.create(setup, as_tools(tools))).public
        return session

    async def resume_session(
        self,
        session_id: str,
        cwd: StrPath = os.curdir,
        *,
        replay: bool = True,
        additional_directories: Sequence[StrPath] = (),
        mcp_servers: Sequence[McpServer] = (),
        tools: Sequence[ClientTool] = (),
        system_prompt: v2.SystemPrompt | OfAnyPackage | None = None,
        meta: dict[str, Any] | None = None,
        extra: Extra = None,
    ) -> Session:
        """Open an earlier conversation. With `replay`, its view holds whatever history the agent can give.

        For a session that was opened here and has not been closed, this returns the same object.
        """
        setup = with_extra(session_setup(cwd, additional_directories, mcp_servers, system_prompt, meta), extra)
        state = self._sessions.kept.get(session_id) or self._sessions.new_state(session_id, setup)
        await self._sessions.resume(state, setup, as_tools(tools), replay=replay)
        session: Session = state.public
        return session
