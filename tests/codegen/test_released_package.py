"""A package that a team generated with release 0.1.0 and committed keeps working.

`released/team_bindings` is that release's output for a small schema. It must never be regenerated.
"""

import importlib
from pathlib import Path

import anyio
import pytest

from acpgen.rpc import DecodeError, codec, serve
from acpgen.transports import memory_pair


@pytest.fixture(params=["team_bindings", "team_bindings.pydantic"])
def team(request, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("released"))
    return importlib.import_module(request.param)


def test_its_types_read_and_write(team):
    wire = {"options": {"fast": True}, "bag": {"a": 1}, "line": {"length": 2}, "count": 1, "either": ["x"]}
    assert codec.to_wire(codec.from_wire(wire, team.PaintRequest)) == wire
    with pytest.raises(DecodeError, match=r"\$\.colour"):
        codec.decode(b'{"colour":"green"}', team.PaintResponse)


@pytest.mark.anyio
async def test_its_stubs_talk(team):
    drawn = []

    class Agent(team.Agent):
        async def initialize(self, params):
            return team.InitializeResponse(protocol_version=1)

        async def acme_paint(self, params):
            await self.client.shape_draw(shape=team.Line(length=params.line.length))
            return team.PaintResponse(colour="red")

    class Client(team.Client):
        async def shape_draw(self, params):
            drawn.append(params.shape)

    near, far = memory_pair()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve, far, Agent)
        async with team.connect(near, Client(), strict=True) as agent:
            await agent.initialize(protocol_version=1)
            assert (await agent.acme_paint(line=team.Line(length=2))).colour == "red"
    assert drawn == [team.Line(length=2)]
