"""The agent and the client with the types of other packages: a team's own, the unstable ones and the pydantic ones."""

import importlib
import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from acpgen import testing, v1, v2, v2_unstable
from acpgen.agent import Agent
from acpgen.cli.generate import command as generate
from acpgen.client import connect
from acpgen.codegen import schema
from acpgen.conversions import adopt
from acpgen.rpc import CapabilityError, RemoteError, UsageError, codec, raw_params
from tests.pins import inventions, members

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
in_both_versions = pytest.mark.parametrize("protocol", [1, 2])


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    invented = schema.load(Path(__file__).parents[2] / "schema" / "v2.json")
    inventions.members(invented)
    (folder / "schema.json").write_text(json.dumps(invented))
    done = CliRunner().invoke(generate, ["--schema", f"{folder}/schema.json", "--out", f"{folder}/team_acp"])
    assert done.exit_code == 0, done.output
    sys.path.insert(0, str(folder))
    yield importlib.import_module("team_acp")
    sys.path.remove(str(folder))


def sending(*updates, **options):
    agent = Agent("sender", **options)

    @agent.prompt
    async def reply(turn):
        for update in updates:
            await turn.send(update)

    return agent


@in_both_versions
async def test_its_additions_cross_both_ways_and_are_replayed(team, protocol, tmp_path):
    await members.run(protocol, str(tmp_path), team, team)


@in_both_versions
async def test_only_the_members_that_the_package_names_are_kept(team, protocol):
    heard = []
    agent = sending(types=team)
    agent.on_request(lambda peer, request: heard.append(codec.to_wire(request.params)))
    async with connect(agent, protocol=protocol) as connection:
        await connection.new_session(extra={"project": "p", "stray": 1})
    assert heard[-1]["project"] == "p"
    assert "stray" not in heard[-1]


async def test_its_content_is_refused_until_the_package_is_given(team):
    async with connect(sending(), protocol=1) as connection:
        with pytest.raises(CapabilityError, match="'_acme/map'; give its package as types="):
            await (await connection.new_session()).prompt(team.MapContent(place="Oslo"))
    async with connect(sending(), protocol=2) as connection:
        with pytest.raises(RemoteError, match="does not support"):
            await (await connection.new_session()).prompt(team.MapContent(place="Oslo"))


async def test_types_must_be_a_generated_package():
    with pytest.raises(UsageError, match="generated package"):
        Agent("wrong", types=json)


@in_both_versions
async def test_an_added_member_does_not_change_how_an_update_is_treated(team, protocol):
    def loud(kind, **given):
        return codec.from_wire({"sessionUpdate": kind, **given}, team.SessionUpdate)

    text = {"type": "text", "text": "a"}
    updates = [loud("agent_message_chunk", messageId="m", content=text, **more) for more in ({}, {"loudness": 1}, {})]
    seen = []
    agent = sending(*updates, types=team)
    async with connect(agent, protocol=protocol, types=team) as connection:
        session = await connection.new_session()
        assert (await session.prompt("Hi")).text == "aaa"
    async with connect(agent, protocol=protocol, types=team, on_update=lambda _, each: seen.append(each)) as connection:
        assert (await connection.resume_session(session.id)).view.messages[-1].text == "aaa"
    chunks = [each for each in seen if isinstance(each, v2.AgentMessageChunk)]
    assert [getattr(chunk, "loudness", None) for chunk in chunks] == [None, 1, None]


@in_both_versions
@pytest.mark.parametrize("name", ["v2_unstable", "v2.pydantic", "v2_unstable.pydantic"])
async def test_other_packages_serve_in_both_directions(name, protocol):
    package, heard = importlib.import_module(f"acpgen.{name}"), []
    link = package.ResourceLink(name="a", uri="file:///a", annotations=package.Annotations(priority=0.5))
    agent = Agent("echo", types=v2_unstable)

    @agent.prompt
    async def reply(turn):
        heard.extend(turn.prompt)
        await turn.say(link)
        await turn.plan([package.PlanEntry(content="Wait", priority="low", status="pending")])
        async with turn.tool("Test", id="c", locations=[package.ToolCallLocation(path="/a", line=2)]) as tool:
            await tool.update(content=link)
            assert await tool.ask_permission(options=[yes])

    yes = package.PermissionOption(option_id="y", name="Yes", kind="allow_once")
    async with connect(agent, protocol=protocol, types=v2_unstable, permissions=lambda _: yes) as connection:
        session = await connection.new_session()
        await session.prompt(link)
    view = session.view
    for block in (heard[0], view.messages[-1].content[0], view.tool_calls["c"].content[0].content):
        assert codec.to_wire(block) == codec.to_wire(link)
    assert (view.plans["main"].entries[0].priority, view.tool_calls["c"].locations[0].line) == ("low", 2)


async def test_a_v1_client_with_no_capabilities_gets_added_members_or_they_are_reported(caplog):
    def wider(value):
        return adopt(codec.to_wire(value) | {"urgency": 1}, type(value))

    class Bare(v1.Client):
        async def session_update(self, params):
            seen.append(raw_params()["update"])

    seen, text = [], v2.TextContent(text="Hi")
    agent = sending(
        wider(v2.AgentMessage(message_id="m", content=[text])),
        wider(v2.PlanUpdate(plan=v2.PlanItems(plan_id="main", entries=[]))),
        wider(v2.PlanRemoved(plan_id="main")),
        wider(v2.UsageUpdate(used=1, size=2)),
        v2.UsageUpdate(used=2),
        wider(v2.SubagentUpdate(session_id="child", title="Helper")),
    )
    async with testing.serving(agent) as transport, v1.connect(transport, Bare()) as stubs:
        await stubs.initialize(protocol_version=1)
        session = await stubs.session_new(cwd=str(Path.cwd()), mcp_servers=[])
        await stubs.session_prompt(session_id=session.session_id, prompt=[v1.TextContent(text="Hi")])
    carried = [update["sessionUpdate"] for update in seen if "urgency" in update]
    assert carried == ["agent_message_chunk", "plan", "plan", "usage_update", "usage_update"]
    assert "SubagentUpdate.urgency" in caplog.text
