"""Agreeing on a protocol version, in both roles."""

import anyio
import pytest

from acpgen import v1, v2
from acpgen.rpc import ConnectionClosed, RemoteError, RpcError, UsageError, VersionError, negotiate
from acpgen.transports import memory_pair
from tests.support import (
    INFO,
    NEW_SESSION,
    Plain,
    PlainV2,
    notification,
    raw_client,
    raw_peer,
    request,
    response,
    served,
)

pytestmark = pytest.mark.anyio

ME = v2.Implementation(**INFO)


def hello(version, id=1, **more):
    return request("initialize", {"protocolVersion": version, "info": INFO, **more}, id)


@pytest.mark.parametrize("agents", [(Plain,), (PlainV2,), (Plain, PlainV2)])
async def test_a_version_must_be_a_16_bit_integer(agents):
    async with raw_client(*agents, version=None) as peer:
        bad = [hello(version) for version in ("2", "1.0", "2026-01-01", 1.5, True, None, -1, 65536, [1])]
        for message in [*bad, request("initialize")]:
            error = (await peer.ask(message))["error"]
            assert error["code"] == -32602
            assert "protocolVersion" in error["message"]
        assert "result" in await peer.ask(hello(2))


@pytest.mark.parametrize(
    ("agents", "answers"),
    [((Plain,), [1, 1, 1, 1, 1]), ((Plain, PlainV2), [None, 1, 2, 2, 2]), ((PlainV2,), [None, None, 2, 2, 2])],
)
@pytest.mark.parametrize(("column", "asked"), list(enumerate([0, 1, 2, 3, 65535])))
async def test_the_highest_version_at_or_below_the_request_is_chosen(agents, answers, column, asked):
    async with raw_client(*agents, version=None) as peer:
        reply = await peer.ask(hello(asked))
        if answers[column] is None:
            supported = [agent.acp_bindings.version for agent in agents]
            assert (reply["error"]["code"], reply["error"]["data"]) == (
                -32022,
                {"requested": asked, "supported": supported},
            )
        else:
            assert reply["result"]["protocolVersion"] == answers[column]
            session = (await peer.ask(request("session/new", NEW_SESSION)))["result"]["sessionId"]
            assert session == {1: "s", 2: "s2"}[answers[column]]


@pytest.mark.parametrize("params", [{}, {"info": 7, "capabilities": "all"}])
async def test_params_of_a_newer_version_that_do_not_parse_are_dropped(params):
    agent = PlainV2()
    async with raw_client(agent, version=None) as peer:
        assert (await peer.ask(request("initialize", {"protocolVersion": 2, **params})))["error"]["code"] == -32602
        assert "result" in await peer.ask(request("initialize", {"protocolVersion": 9, **params}))
    assert agent.client.handshake.info == v2.Implementation(name="unknown", version="unknown")


async def test_v2_params_are_mapped_for_a_v1_agent():
    agent = Plain()
    async with raw_client(agent, version=None) as peer:
        await peer.ask(hello(2, capabilities={"auth": {"terminal": {}}, "elicitation": {"form": {}}}, _meta={"k": 1}))
    seen = agent.client.handshake
    can = seen.client_capabilities
    assert (seen.protocol_version, seen.client_info.name, seen.meta) == (1, "test", {"k": 1})
    assert (can.auth.terminal, can.elicitation.form is not None, can.terminal, can.fs.read_text_file) == (
        True,
        True,
        False,
        False,
    )


async def test_nothing_is_served_or_sent_until_initialize_succeeds():
    go, cancels = anyio.Event(), []

    class Agent(Plain):
        async def initialize(self, params):
            with pytest.raises(UsageError, match="before initialize"):
                await self.client.fs_read_text_file(session_id="s", path="/")
            if params.meta:
                raise RpcError(1, "not now")
            await go.wait()
            return await super().initialize(params)

        async def session_cancel(self, params):
            cancels.append(params)

    async def refused(message):
        return (await peer.ask(message))["error"]["code"]

    async with raw_client(Agent, version=None) as peer:
        await peer.send(notification("session/cancel", {"sessionId": "s"}))
        assert await refused(request("session/new", NEW_SESSION)) == -32600
        assert await refused(hello(1, _meta={"fail": 1})) == 1
        assert await refused(request("session/new", NEW_SESSION)) == -32600
        await peer.send(hello(1))
        assert [await refused(request("session/new", NEW_SESSION, 2)), await refused(hello(1, 3))] == [-32600, -32600]
        go.set()
        assert "result" in await peer.next()
        assert "result" in await peer.ask(request("session/new", NEW_SESSION))
    assert cancels == []


@pytest.mark.parametrize(("versions", "session"), [((2, 1), "s"), ((1, 2), "s2"), ((2, 0), "s2"), ((1, 2, 1), "s")])
async def test_the_last_successful_initialize_counts_until_another_request(versions, session):
    async with raw_client(Plain, PlainV2, version=None) as peer:
        for version in versions:
            await peer.ask(hello(version))
        assert (await peer.ask(request("session/new", NEW_SESSION)))["result"] == {"sessionId": session}
        assert (await peer.ask(hello(2)))["error"]["code"] == -32600


class Reader(v1.Client):
    async def fs_read_text_file(self, params): ...


@pytest.mark.parametrize(("agents", "session"), [((Plain,), "s"), ((Plain, PlainV2), "s2"), ((PlainV2,), "s2")])
async def test_a_dual_client_takes_the_best_version(agents, session):
    async with served(*agents) as transport, negotiate(transport, v1.offer(), v2.offer(info=ME)) as agent:
        assert (await agent.session_new(cwd="/", mcp_servers=[])).session_id == session
        assert isinstance(agent, v1.AgentCaller if session == "s" else v2.AgentCaller)


async def test_falling_back_tells_the_agent_the_v1_capabilities():
    plain = Plain()
    async with served(plain) as transport, negotiate(transport, v2.offer(info=ME), v1.offer(Reader())):
        assert plain.client.supports(v1.methods.FS_READ_TEXT_FILE)


@pytest.mark.parametrize("repeats", [True, False])
async def test_a_client_reconnects_when_initialize_cannot_be_repeated(repeats):
    class Once(Plain):
        asked = 0

        async def initialize(self, params):
            self.asked += 1
            if self.asked > 1:
                raise RpcError(-32600, "already initialized")
            return await super().initialize(params)

    first, second = Once(), Once()
    async with served(first) as transport, served(second) as again:
        transport.repeats_initialize, transport.another = repeats, lambda: again
        async with negotiate(transport, v2.offer(info=ME), v1.offer(Reader())) as agent:
            assert (await agent.session_new(cwd="/", mcp_servers=[])).session_id == "s"
    assert (first.asked, second.asked) == (2 if repeats else 1, 1)
    assert second.client.supports(v1.methods.FS_READ_TEXT_FILE)


@pytest.mark.parametrize(("agent", "offer"), [(Plain, lambda: v2.offer(info=ME)), (PlainV2, v1.offer)])
async def test_no_common_version_is_a_clear_error(agent, offer):
    async with served(agent) as transport:
        with pytest.raises(VersionError, match=r"agent offers [12], and this client speaks [12]"):
            async with negotiate(transport, offer()):
                pass


@pytest.mark.parametrize("repeats", [True, False])
async def test_an_error_that_the_older_version_does_not_cure_is_the_one_raised(repeats):
    class Locked(PlainV2):
        async def initialize(self, params):
            raise RpcError(-32000, "Sign in")

    async with served(Locked) as transport, served(Locked) as again:
        transport.repeats_initialize, transport.another = repeats, lambda: again
        with pytest.raises(RemoteError, match="Sign in"):
            async with negotiate(transport, v2.offer(info=ME), v1.offer()):
                pass


async def test_a_single_version_client_closes_on_another_version():
    ours, theirs = memory_pair()
    async with raw_peer(theirs) as peer, v1.connect(ours) as agent:
        with pytest.raises(UsageError, match="before initialize"):
            await agent.session_new(cwd="/", mcp_servers=[])
        async with anyio.create_task_group() as tasks:

            async def answer():
                await peer.send(response((await peer.next())["id"], {"protocolVersion": 7}))

            tasks.start_soon(answer)
            with pytest.raises(VersionError, match="offers 7"):
                await agent.initialize(protocol_version=1)
        with pytest.raises(ConnectionClosed):
            await agent.session_new(cwd="/", mcp_servers=[])


async def test_a_client_refuses_requests_until_initialize_has_succeeded():
    class Client(v1.Client):
        async def fs_read_text_file(self, params):
            return v1.ReadTextFileResponse(content="text")

    read = request("fs/read_text_file", {"sessionId": "s", "path": "/a"})
    ours, theirs = memory_pair()
    async with raw_peer(theirs) as peer, v1.connect(ours, Client()) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: agent.initialize(protocol_version=1))
        hello = await peer.next()
        assert (await peer.ask(read))["error"]["code"] == -32600
        await peer.send(response(hello["id"], {"protocolVersion": 1}), read)
        assert (await peer.next())["result"] == {"content": "text"}
