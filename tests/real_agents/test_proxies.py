"""`acpgen adapt` and the example proxies, between real clients and real agents."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from acpgen.client import allow_all, connect
from tests.real_agents.installed import SPEAKERS, real_agent
from tests.real_agents.scripts import TEXT, THOUGHT

pytestmark = pytest.mark.agents

ROOT = Path(__file__).parents[2]
ADAPT = [sys.executable, "-m", "acpgen.cli", "adapt"]
V2_CLIENTS = {
    "python": [sys.executable, ROOT / "tests/real_agents/v2_client.py"],
    "typescript": ["node", ROOT / "tests/interop/v2_client.mjs"],
}


def run(real, *command):
    env = {"PATH": os.environ["PATH"], **real.env}
    done = subprocess.run(command, env=env, cwd=real.folder, capture_output=True, encoding="utf-8", timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    # The official SDKs log a message that they cannot read, and go on.
    assert not any(sign in done.stderr.lower() for sign in ("validation", "error handling", "traceback")), done.stderr
    return done.stdout


def of_kind(updates, kind):
    return [each for each in updates if each["sessionUpdate"] == kind]


def said(updates, kind="agent_message_chunk"):
    return "".join(each["content"]["text"] for each in of_kind(updates, kind))


def content(updates, kind):
    return [
        item for each in updates if each.get("toolCallId") for item in each.get("content") or () if item["type"] == kind
    ]


@pytest.mark.parametrize("client", V2_CLIENTS)
def test_an_official_v2_client_drives_gemini(client, tmp_path):
    prompts = ["@@think @@text", "@@edit a.txt", "@@shell", "@@endless"]
    with real_agent("gemini", tmp_path) as real:
        (real.folder / "a.txt").write_text("hello\n")
        report = json.loads(run(real, *V2_CLIENTS[client], real.folder, json.dumps(prompts), *ADAPT, *real.command))
    talk, edit, shell, endless = (report[prompt] for prompt in prompts)
    assert [turn[-1]["stopReason"] for turn in (talk, edit, shell, endless)] == [*["end_turn"] * 3, "cancelled"]
    assert said(talk) == TEXT
    assert THOUGHT in said(talk, "agent_thought_chunk")
    assert of_kind(edit, "permission")
    assert (real.folder / "a.txt").read_text() == "goodbye\n"
    assert "\n-hello\n+goodbye\n" in content(edit, "diff")[-1]["patch"]["text"]
    assert "out-42" in str(content(shell, "content"))
    assert report["listed"] == [True]
    assert TEXT in said(report["replayed"])
    assert of_kind(report["replayed"], "replay_complete")


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_acpx_drives_an_agent_that_is_held_to_v2(name, tmp_path):
    with real_agent(name, tmp_path) as real:
        (real.folder / "a.txt").write_text("hello\n")
        trace = [*ADAPT[:-1], "trace", "--out", str(tmp_path / "trace.jsonl"), "--", *real.command]
        acpx = [ROOT / "tests/interop/node_modules/.bin/acpx", "--approve-all", "--format", "json"]
        agent = shlex.join([*ADAPT, "--protocol", "2", "--", *trace])
        output = run(real, *acpx, "--agent", agent, "exec", "@@think @@plan @@edit a.txt @@shell @@text")
    messages = [json.loads(line) for line in output.splitlines()]
    updates = [each["params"]["update"] for each in messages if each.get("method") == "session/update"]
    assert '"state_update"' in (tmp_path / "trace.jsonl").read_text()
    ending = [each["result"] for each in messages if "result" in each][-1]
    assert ending["stopReason"] == "end_turn"
    assert ending["usage"]["totalTokens"] > 0
    assert TEXT in said(updates)
    assert THOUGHT in said(updates, "agent_thought_chunk")
    assert of_kind(updates, "plan")[-1]["entries"][0]["content"] == "Change it"
    assert (real.folder / "a.txt").read_text() == "goodbye\n"
    assert {key: content(updates, "diff")[-1][key] for key in ("oldText", "newText")} == {
        "oldText": "hello\n",
        "newText": "goodbye\n",
    }
    assert "out-42" in str(content(updates, "content"))


@pytest.mark.parametrize(("name", "version"), SPEAKERS)
def test_the_folder_guard_holds(name, version, tmp_path):
    outside = ["b.txt", "in/../c.txt", "in/up/d.txt", "in/link.txt"]

    async def main(real):
        guard = [sys.executable, ROOT / "examples/folder_proxy.py", real.folder / "in", *real.command]
        async with connect(guard, env=real.env, protocol=version, permissions=allow_all) as agent:
            session = await agent.new_session(real.folder)
            await session.set_mode(real.asking_mode)
            for path in [*outside, "in/a.txt"]:
                await session.prompt(f"@@edit {path}")
            for path in ["in/up/new.txt", "in/new.txt"]:
                await session.prompt(f"@@write {path}")

    with real_agent(name, tmp_path) as real:
        (real.folder / "in").mkdir()
        (real.folder / "in/up").symlink_to(real.folder)
        (real.folder / "in/link.txt").symlink_to(real.folder / "e.txt")
        for path in [*outside, "in/a.txt"]:
            (real.folder / path).write_text("hello\n")
        asyncio.run(main(real))
    assert {path.name: path.read_text() for path in real.folder.glob("*.txt")} == {
        f"{letter}.txt": "hello\n" for letter in "bcde"
    }
    assert [(real.folder / "in" / path).read_text() for path in ("a.txt", "new.txt")] == ["goodbye\n", "fresh\n"]
