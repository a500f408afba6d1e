"""`acpgen run` drives each real agent through whole turns. Every run is a new process of the agent."""

import json
import os
import signal
import subprocess
import sys
from itertools import takewhile

import pytest

from acpgen import v2
from acpgen.client import View
from acpgen.rpc import codec
from tests.real_agents.installed import PIXEL, SPEAKERS, real_agent
from tests.real_agents.mock_model import OUTPUT_TOKENS
from tests.real_agents.scripts import TEXT, THOUGHT

pytestmark = pytest.mark.agents


def start(real, version, prompt, *options):
    command = [sys.executable, "-m", "acpgen.cli", "run", prompt, "--protocol", str(version), "--no-stdin"]
    command += ["--mode", real.asking_mode, *options, "--", *real.command]
    env = real.env | {"PATH": os.environ["PATH"]}
    return subprocess.Popen(command, cwd=real.folder, env=env, stdout=subprocess.PIPE, text=True)


def lines_of(process):
    with process:
        return [json.loads(line) for line in process.stdout]


def text_of(lines, kind):
    updates = [line["update"] for line in lines if "update" in line]
    return "".join(update["content"]["text"] for update in updates if update["sessionUpdate"] == kind)


@pytest.mark.parametrize(("name", "version"), SPEAKERS)
def test_whole_turns(name, version, tmp_path):
    with real_agent(name, tmp_path) as real:
        for file in ("a.txt", "b.txt"):
            (real.folder / file).write_text("hello\n")
        (real.folder / "pixel.png").write_bytes(PIXEL)

        prompt = "@@note walrus @@think @@text @@image @@edit a.txt @@write new.txt @@shell"
        options = ["--attach", "pixel.png", "--permissions", "allow", "--json"]
        lines = lines_of(process := start(real, version, prompt, *options))
        assert (process.returncode, lines[-1]["stopReason"]) == (0, "end_turn")
        assert THOUGHT in text_of(lines, "agent_thought_chunk")
        for said in (TEXT, "I see 1 image(s)."):
            assert said in text_of(lines, "agent_message_chunk")
        assert (real.folder / "a.txt").read_text() == "goodbye\n"
        assert (real.folder / "new.txt").read_text() == "fresh\n"
        assert {line["allowed"] for line in lines if "permission" in line} == {True}
        assert "out-42" in shown_by_tools(lines)
        assert lines[-1]["usage"]["outputTokens"] >= OUTPUT_TOKENS
        resume = ["--resume", lines[-1]["sessionId"]]

        with start(real, version, "@@recall @@edit b.txt", *resume, "--permissions", "deny") as process:
            assert 'I recall ["walrus"].' in process.stdout.read()
        assert (real.folder / "b.txt").read_text() == "hello\n"

        process = start(real, version, "@@model @@endless", "--model", real.other_model, "--json")
        lines = map(json.loads, takewhile(lambda line: "tick1" not in line, process.stdout))
        assert real.other_model in text_of(lines, "agent_message_chunk")
        process.send_signal(signal.SIGINT)
        assert (lines_of(process)[-1]["stopReason"], process.returncode) == ("cancelled", 130)


def shown_by_tools(lines):
    """The output of the tool calls and their terminals, as a view built from the lines has it."""
    view = View()
    for line in lines:
        if "update" in line:
            view.apply(codec.from_wire(line["update"], v2.SessionUpdate))
    return "".join(call.output for call in view.tool_calls.values())
