"""A v1 client, as an agent that speaks only v2 reaches it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from acpgen import v1, v2
from acpgen._shared.additions import Additions
from acpgen._shared.client_link import ClientLink, CommandResult, Meta
from acpgen._shared.update_writer import UpdateWriter
from acpgen._shared.v1_adapter.client_terminal import run_in_terminal
from acpgen._shared.v1_adapter.client_updates import ChildAsToolCall, V1Context, V1Writer
from acpgen._shared.values import new_id
from acpgen.conversions import methods, to_v1, to_v2
from acpgen.rpc.method import P, R, Request

ClientStubs = v1.ClientCaller | v2.ClientCaller

_NEEDS: dict[str, Request[Any, Any]] = {
    "read_file": v1.methods.FS_READ_TEXT_FILE,
    "write_file": v1.methods.FS_WRITE_TEXT_FILE,
    "run": v1.methods.TERMINAL_CREATE,
}
_CANCELLED = v2.IdleStateUpdate(stop_reason="cancelled")


class V1ClientLink(ClientLink):
    version = 1

    def __init__(self, stubs: v1.ClientCaller, additions: Additions) -> None:
        super().__init__(stubs)
        self.context = V1Context(additions)
        self._client = stubs

    def new_writer(self, session_id: str, *, live: bool) -> UpdateWriter:
        return V1Writer(self._client, self.context, session_id, live=live)

    def open_writer(self, session_id: str) -> V1Writer | None:
        """The writer of a session that is open, if this one is."""
        writer = self._writers.get(session_id)
        return writer if isinstance(writer, V1Writer) else None

    def shown_in(self, session_id: str) -> V1Writer:
        """The writer of the session in which the client sees this one: itself, or the parent of an unknown child."""
        writer = self.writer(session_id)
        writer = writer.root if isinstance(writer, ChildAsToolCall) else writer
        assert isinstance(writer, V1Writer)
        return writer

    def known_as(self, session_id: str) -> str:
        return self.shown_in(session_id).session_id

    def forget(self, session_id: str) -> None:
        if writer := self.open_writer(session_id):
            writer.turns.end(_CANCELLED)
        super().forget(session_id)

    async def call(self, method: Request[P, R], params: P) -> R:
        result: Any
        if isinstance(params, v2.RequestPermissionRequest):
            answer = await self.connection.call(v1.methods.SESSION_REQUEST_PERMISSION, self._permission(params))
            result = to_v2.request_permission_response(answer, self.context)
        elif (other := methods.TO_V1.get(method.name)) and isinstance(other.method, Request) and other.result:
            answer = await self.connection.call(other.method, other.params(params, self.context))
            result = other.result(answer, self.context)
        else:
            result = await self.connection.call(method, params)
        typed: R = result
        return typed

    def _permission(self, request: v2.RequestPermissionRequest) -> v1.RequestPermissionRequest:
        """A v1 request has no title or description, only a tool call, which must show all that is asked."""
        if isinstance(request.subject, v2.ToolCallPermissionSubject):
            call = to_v1.tool_call_update_fields(request.subject.tool_call, self.context)
        else:
            call = v1.ToolCallUpdateFields(tool_call_id=new_id(), raw_input=request.subject)
        call.title = call.title or request.title
        writer = self.shown_in(request.session_id)
        reason = v1.Content(content=v1.TextContent(text=request.description)) if request.description else None
        if call.content is None:
            call.content = writer.show(call.tool_call_id, reason) or None
        elif reason:
            call.content = [*call.content, reason]
        bare = replace(request, session_id=writer.session_id, subject=None, description=None)
        return to_v1.request_permission_request(bare, self.context, tool_call=call)

    def offers(self, feature: str) -> bool:
        if feature == "notice":
            session = self._client.handshake.client_capabilities.session
            return session is not None and session.notices is not None
        return feature in _NEEDS and self._client.supports(_NEEDS[feature])

    async def read_file(self, session_id: str, path: str, line: int | None, limit: int | None, meta: Meta) -> str:
        read = self._client.fs_read_text_file
        return (await read(session_id=self.known_as(session_id), path=path, line=line, limit=limit, meta=meta)).content

    async def write_file(self, session_id: str, path: str, text: str, meta: Meta) -> None:
        await self._client.fs_write_text_file(session_id=self.known_as(session_id), path=path, content=text, meta=meta)

    async def run(
        self,
        session_id: str,
        call_id: str,
        command: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        output_limit: int,
        meta: Meta,
        keep: Callable[[str], None],
    ) -> CommandResult:
        writer = self.shown_in(session_id)
        request = v1.CreateTerminalRequest(
            session_id=writer.session_id,
            command=command[0],
            args=list(command[1:]),
            env=[v1.EnvVariable(name=name, value=value) for name, value in env.items()],
            cwd=cwd,
            output_byte_limit=output_limit,
            meta=meta,
        )
        return await run_in_terminal(self._client, request, partial(writer.show, call_id), keep)
