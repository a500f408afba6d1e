"""`on_edit` finds each edit that an agent asks for, and `is_inside` knows where its paths lead."""

import pytest

from tests.cli.commands import request
from tests.proxy.wires import OPTIONS, Bench, permission, update

pytestmark = [pytest.mark.anyio, pytest.mark.posix("makes symbolic links")]
versions = pytest.mark.parametrize("version", [1, 2])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/deep/er").mkdir(parents=True)
    (tmp_path / "in/out").symlink_to(tmp_path)
    (tmp_path / "in/down").symlink_to(tmp_path / "in/deep/er")
    (tmp_path / "in/dangling").symlink_to(tmp_path / "missing")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in/loop")
    return tmp_path / "in"


def guarded(folder):
    bench = Bench()

    @bench.proxy.on_edit
    async def guard(edit):
        if not edit.is_inside(folder):
            edit.refuse()

    return bench


async def allowed(client, agent, *messages):
    """Whether the last message reaches the client."""
    await agent.send(*messages)
    if not (passed := [each for each in await agent.passes(client) if "id" in each]):
        await agent.read()
        return None
    await client.send({"jsonrpc": "2.0", "id": passed[0]["id"], "result": {}})
    await agent.read()
    return passed[0]


@versions
async def test_a_path_counts_by_where_it_leads(folder, version):
    inside = ["a", "deep/../a", "new/new/a", "down/a"]
    outside = ["../a", "../in-sibling/a", "out/a", "out/../a", "down/../../a", "dangling", "loop/../out/a", "a\0"]
    paths = {f"{folder}/{path}": path in inside for path in inside + outside} | {"a": False, "~/a": False, "": False}
    async with guarded(folder).running(version) as (client, agent):
        for number, (path, expected) in enumerate(paths.items()):
            asked = permission(1, version, toolCallId=str(number), kind="edit", locations=[{"path": path}])
            write = request(1, "fs/write_text_file", sessionId="s", path=path, content="")
            assert [bool(await allowed(client, agent, each)) for each in (asked, write)] == [expected] * 2, path


@versions
async def test_every_place_that_names_a_path_counts(folder, version):
    good = [{"path": str(folder / "a")}]
    diff = {"path": "/out", "newText": ""}
    if version == 2:
        diff = {"changes": [{"operation": "move", "oldPath": "/out", "path": str(folder / "a")}]}
    async with guarded(folder).running(version) as (client, agent):
        for number, (earlier, call, expected) in enumerate(
            [
                ({"kind": "edit", "locations": good}, {}, True),
                ({}, {"kind": "read", "locations": [{"path": "/out"}]}, True),
                ({}, {"kind": "execute"}, True),
                ({}, {}, True),
                ({"kind": "edit", "locations": [{"path": "/out"}]}, {}, False),
                ({"kind": "edit", "locations": [{"path": "/out"}]}, {"kind": "read", "locations": good}, False),
                ({}, {"kind": "edit"}, False),
                ({}, {"kind": "delete", "locations": [*good, {"path": "/out"}]}, False),
                ({}, {"kind": "_new", "locations": [{"path": "/out"}]}, False),
                ({}, {"kind": "edit", "locations": good, "rawInput": {"file_path": "/out"}}, False),
                ({}, {"kind": "read", "locations": good, "content": [{"type": "diff", **diff}]}, False),
            ]
        ):
            told = update("tool_call_update", toolCallId=str(number), **earlier)
            asked = permission(1, version, toolCallId=str(number), **call)
            assert bool(await allowed(client, agent, told, asked)) == expected, number
        assert not await allowed(client, agent, permission(1, version, toolCallId="never announced"))


@versions
async def test_an_edit_cannot_be_allowed_always(folder, version):
    async with guarded(folder).running(version) as (client, agent):
        asked = await allowed(client, agent, permission(1, version, kind="edit", locations=[{"path": f"{folder}/a"}]))
        assert asked["params"]["options"] == OPTIONS[1:]


@versions
async def test_a_path_in_the_input_counts_under_any_usual_name(folder, version):
    good = str(folder / "src/a")
    inputs = [
        ({"file_path": "src/a"}, True),
        ({"path": "./a", "old_path": None, "new_path": ""}, True),
        ({"source": good, "destination": str(folder / "b")}, True),
        ({"path": good, "content": "/out", "new_source": "/* text */", "source": "print(1)"}, True),
        ({"file_path": "../a"}, False),
        ({"file_path": "~/src/a"}, False),
        ({"file_path": "out/a"}, False),
        ({"source": good, "destination": "/out"}, False),
        ({"source": good, "destination": "../a"}, False),
        ({"old_path": good, "newPath": "/out"}, False),
        ({"target_file": "/out"}, False),
        ({"paths": [good, "/out"]}, False),
        ({"edits": [{"path": good}, {"path": "/out"}]}, False),
        ({"arguments": {"filename": "/out"}}, False),
    ]
    async with guarded(folder).running(version) as (client, agent):
        for number, (given, expected) in enumerate(inputs):
            call = {"toolCallId": str(number), "locations": [{"path": good}], "rawInput": given}
            assert bool(await allowed(client, agent, permission(1, version, kind="move", **call))) == expected, given
        unlabelled = permission(1, version, kind="other", rawInput={"path": "../a"})
        assert not await allowed(client, agent, unlabelled)
