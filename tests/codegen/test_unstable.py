"""The unstable packages connect like the stable ones, the proxy side included."""

import anyio
import pytest

from acpgen import v1_unstable, v2, v2_unstable
from acpgen.rpc import CapabilityError, negotiate, serve
from acpgen.transports import memory_pair
from acpgen.v2.state import EFFECTS, Effect

pytestmark = pytest.mark.anyio
INFO = v2_unstable.Implementation(name="n", version="1")


async def test_falling_back_and_deriving_an_unstable_capability():
    class Forks(v1_unstable.Agent):
        async def initialize(self, params):
            return v1_unstable.InitializeResponse(protocol_version=1)

        async def session_fork(self, params):
            return v1_unstable.ForkSessionResponse(session_id=params.session_id + "'")

    near, far = memory_pair()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve, far, Forks)
        async with negotiate(near, v2_unstable.offer(info=INFO), v1_unstable.offer()) as agent:
            assert (await agent.session_fork(session_id="s", cwd="/")).session_id == "s'"
            with pytest.raises(CapabilityError):
                await agent.session_archive(session_id="s")


async def test_a_proxy_and_its_conductor():
    heard = []

    class Relay(v2_unstable.Proxy):
        async def proxy_initialize(self, params):
            assert await self.client.proxy_successor(method="initialize", params={}) == {"from": "initialize"}
            return v2_unstable.InitializeResponse(protocol_version=2, info=INFO)

        async def proxy_successor(self, params):
            await self.client.proxy_successor_notification(method="_echo", params=params.params)
            return await self.client.proxy_successor(method=params.method)

    class Chain(v2_unstable.Conductor):
        async def proxy_successor(self, params):
            return {"from": params.method}

        async def proxy_successor_notification(self, params):
            heard.append(params.params)

    near, far = memory_pair()
    conductor = Chain()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve, far, Relay)
        async with v2_unstable.connect(near, conductor):
            await conductor.agent.proxy_initialize(protocol_version=2, info=INFO)
            assert await conductor.agent.proxy_successor(method="_ask", params=[1]) == {"from": "_ask"}
    assert heard == [[1]]


def test_state_effects_use_attribute_names():
    append = Effect("session", "append", "terminal", id=("terminal_id",), field=("output", "data"), value=("data",))
    assert EFFECTS[v2.TerminalOutputChunk] == (append,)
    assert EFFECTS[v2.IdleStateUpdate] == (Effect("session", "replace", "state"),)
