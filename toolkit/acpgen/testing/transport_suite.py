"""The behaviour that every transport must have, as tests to inherit."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from acpgen import v1, v2
from acpgen.rpc import Code, ConnectionClosed, Notification, RemoteError, Request, RpcError, Transport, negotiate

Json = dict[str, Any]

_ECHO = Request("_suite/echo", Json, Json)
_NOTE = Notification("_suite/note", Json)
_NOTES = Request("_suite/notes", Json, Json)
_AWKWARD = 'é 🙂 "quoted" \\ \n\r\t \u2028 \x00 \n\ndata: x'


class SuiteAgent(v1.Agent):
    """Does what a prompt's text says."""

    def __init__(self) -> None:
        self._sessions = 0
        self._notes: list[int] = []
        self._cancelled = anyio.Event()

    async def initialize(self, params: v1.InitializeRequest) -> v1.InitializeResponse:
        return v1.InitializeResponse(protocol_version=1, agent_capabilities=v1.AgentCapabilities(load_session=True))

    async def session_new(self, params: v1.NewSessionRequest) -> v1.NewSessionResponse:
        self._sessions += 1
        return v1.NewSessionResponse(session_id=f"{params.cwd[1:]}{self._sessions}")

    async def session_load(self, params: v1.LoadSessionRequest) -> v1.LoadSessionResponse:
        await self._count(params.session_id, 300)
        return v1.LoadSessionResponse()

    async def session_cancel(self, params: v1.CancelNotification) -> None:
        self._cancelled.set()

    async def session_prompt(self, params: v1.PromptRequest) -> v1.PromptResponse:
        session, block = params.session_id, params.prompt[0]
        assert isinstance(block, v1.TextContent)
        match block.text.split():
            case ["count", number]:
                await self._count(session, int(number))
            case ["read"]:
                await self._say(session, (await self.client.fs_read_text_file(session_id=session, path="/f")).content)
            case ["wait"]:
                await self._say(session, "waiting")
                try:
                    await self._cancelled.wait()
                finally:
                    self._cancelled.set()
                return v1.PromptResponse(stop_reason="cancelled")
            case ["join"]:
                await self._cancelled.wait()
            case ["withdraw"]:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(lambda: self.client.fs_read_text_file(session_id=session, path="/never"))
                    await self._cancelled.wait()
                    tasks.cancel_scope.cancel()
            case ["close"]:
                await self._count(session, 100)
                await self.connection.aclose()
            case _:
                raise RpcError(4001, "no such order", {"text": block.text})
        return v1.PromptResponse(stop_reason="end_turn")

    @_ECHO.handler
    async def echo(self, params: Json) -> Json:
        return params

    @_NOTE.handler
    async def note(self, params: Json) -> None:
        self._notes.append(params["n"])

    @_NOTES.handler
    async def notes(self, params: Json) -> Json:
        return {"notes": self._notes}

    async def _count(self, session: str, number: int) -> None:
        for n in range(number):
            await self._say(session, str(n))

    async def _say(self, session: str, text: str) -> None:
        chunk = v1.AgentMessageChunk(content=v1.TextContent(text=text))
        await self.client.session_update(session_id=session, update=chunk)


class SuiteAgentV2(v2.Agent):
    async def initialize(self, params: v2.InitializeRequest) -> v2.InitializeResponse:
        return v2.InitializeResponse(protocol_version=2, info=v2.Implementation(name="suite", version="1"))

    async def session_new(self, params: v2.NewSessionRequest) -> v2.NewSessionResponse:
        return v2.NewSessionResponse(session_id="s")

    async def session_resume(self, params: v2.ResumeSessionRequest) -> v2.ResumeSessionResponse:
        await self.client.session_update(session_id=params.session_id, update=v2.IdleStateUpdate())
        return v2.ResumeSessionResponse()


class _Client(v1.Client):
    def __init__(self) -> None:
        self.said: dict[str, list[str]] = {}
        self.content = ""
        self.heard = anyio.Event()
        self.withdrawn = anyio.Event()

    async def session_update(self, params: v1.SessionNotification) -> None:
        assert isinstance(params.update, v1.AgentMessageChunk)
        assert isinstance(params.update.content, v1.TextContent)
        self.said.setdefault(params.session_id, []).append(params.update.content.text)
        self.heard.set()

    async def fs_read_text_file(self, params: v1.ReadTextFileRequest) -> v1.ReadTextFileResponse:
        if params.path == "/never":
            self.heard.set()
            try:
                await anyio.sleep_forever()
            finally:
                self.withdrawn.set()
        return v1.ReadTextFileResponse(content=self.content)

    async def new(self, name: str = "s") -> str:
        return (await self.agent.session_new(cwd=f"/{name}", mcp_servers=[])).session_id

    async def order(self, session: str, text: str) -> str:
        return (await self.agent.session_prompt(session_id=session, prompt=[v1.TextContent(text=text)])).stop_reason


@asynccontextmanager
async def _connected(transport: Transport) -> AsyncIterator[_Client]:
    client = _Client()
    with anyio.fail_after(60):
        async with v1.connect(transport, client) as agent:
            await agent.initialize(protocol_version=1)
            yield client


def _counted(number: int) -> list[str]:
    return [str(n) for n in range(number)]


class TransportSuite:
    """Inherit from this in a pytest class marked `anyio`, with a fixture named `transport`.

    The fixture gives a new, unopened client transport whose other end runs `serve(..., *TransportSuite.agents)`.
    """

    agents = (SuiteAgent, SuiteAgentV2)

    async def test_updates_arrive_in_order_before_the_result(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            session = await client.new()
            assert await client.order(session, "count 2500") == "end_turn"
            assert client.said == {session: _counted(2500)}

    async def test_sessions_run_side_by_side_each_in_order(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            sessions = [await client.new(name) for name in ("a", "b", " é\r\n🙂")]
            async with anyio.create_task_group() as tasks:
                for session in sessions:
                    tasks.start_soon(client.order, session, "count 100")
            assert client.said == {session: _counted(100) for session in sessions}

    async def test_notifications_reach_the_agent_in_order(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            for n in range(12):
                await client.agent.notify(_NOTE, {"n": n})
            assert await client.agent.call(_NOTES, {}) == {"notes": list(range(12))}

    async def test_text_of_any_kind_and_size_survives_both_ways(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            session, client.content = await client.new(), _AWKWARD * 40_000
            for params in ({"text": _AWKWARD}, {"sessionId": session, "text": ""}):
                assert await client.agent.call(_ECHO, params) == params
            await client.order(session, "read")
            assert client.said == {session: [client.content]}

    async def test_an_error_fails_only_its_call(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            errors = []
            for call in (client.order(await client.new(), "?"), client.agent.call(Request("_no", Json, Json), {})):
                try:
                    await call
                except RemoteError as error:
                    errors.append(error)
            assert [error.code for error in errors] == [4001, Code.METHOD_NOT_FOUND]
            assert errors[0].data == {"text": "?"}
            assert await client.agent.call(_ECHO, {}) == {}

    async def test_a_lone_update_is_not_held_back_and_a_cancel_gets_through(self, transport: Transport) -> None:
        async with _connected(transport) as client, anyio.create_task_group() as tasks:
            session = await client.new()

            async def cancel() -> None:
                await client.heard.wait()
                await client.agent.session_cancel(session_id=session)

            tasks.start_soon(cancel)
            assert await client.order(session, "wait") == "cancelled"

    async def test_cancelling_a_call_stops_the_agents_handler(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            session = await client.new()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.order, session, "wait")
                await client.heard.wait()
                tasks.cancel_scope.cancel()
            assert await client.order(session, "join") == "end_turn"

    async def test_cancelling_a_call_stops_the_clients_handler(self, transport: Transport) -> None:
        async with _connected(transport) as client, anyio.create_task_group() as tasks:
            session = await client.new()
            tasks.start_soon(client.order, session, "withdraw")
            await client.heard.wait()
            await client.agent.session_cancel(session_id=session)
            await client.withdrawn.wait()

    async def test_a_load_replays_its_history_before_it_returns(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            await client.agent.session_load(session_id="old", cwd="/", mcp_servers=[])
            assert client.said == {"old": _counted(300)}

    async def test_the_agents_close_delivers_its_output_then_ends_the_connection(self, transport: Transport) -> None:
        async with _connected(transport) as client:
            session = await client.new()
            with suppress(RemoteError):
                await client.order(session, "close")
            await client.connection.wait_closed()
            assert isinstance(client.connection.error, ConnectionClosed)
            assert client.said == {session: _counted(100)}

    async def test_the_newest_common_version_is_spoken(self, transport: Transport) -> None:
        updates = []

        class Client(v2.Client):
            async def session_update(self, params: v2.UpdateSessionNotification) -> None:
                updates.append((params.session_id, type(params.update)))

        offers = v2.offer(Client(), info=v2.Implementation(name="suite", version="1")), v1.offer(_Client())
        async with negotiate(transport, *offers) as agent:
            assert isinstance(agent, v2.AgentCaller)
            await agent.session_resume(session_id="old", cwd="/")
            assert updates == [("old", v2.IdleStateUpdate)]
