"""Finding programs on Windows, and ending all that they start."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from acpgen.client import connect
from acpgen.rpc import ProcessError
from tests.cli.commands import acpgen
from tests.cli.test_run import RUN, SHOWCASE
from tests.client.wire import wired
from tests.platforms import WINDOWS, is_running, wait_until_gone
from tests.windows.agent import ORPHAN

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not WINDOWS, reason="needs Windows")]

AGENT = [sys.executable, str(Path(__file__).with_name("agent.py"))]


async def output_of(wire, command, *args, **params):
    terminal = (await wire.call("terminal/create", command=command, args=args, **params))["result"]["terminalId"]
    await wire.call("terminal/wait_for_exit", terminalId=terminal)
    return (await wire.call("terminal/output", terminalId=terminal))["result"]["output"].strip()


async def test_closing_ends_a_detached_grandchild_whose_parent_has_exited():
    async with connect(AGENT) as agent:
        pids = (await (await agent.new_session(".")).prompt("orphan")).text.split()
        assert [*map(is_running, pids)] == [True, True]
    wait_until_gone(*pids)


def test_a_client_that_is_killed_takes_the_whole_tree_with_it():
    program = """import sys
from acpgen.client.blocking import connect
with connect(sys.argv[1:]) as agent:
    print(agent.new_session(".").prompt("orphan").text, flush=True)
    input()"""
    with subprocess.Popen(
        [sys.executable, "-c", program, *AGENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as client:
        pids = client.stdout.readline().split()
        assert [*map(is_running, pids)] == [True, True]
        client.kill()
        wait_until_gone(*pids)


@pytest.mark.parametrize("how", ["terminal/kill", "terminal/release", "connection"])
async def test_a_command_leaves_no_process(how):
    script = f"""import os, subprocess, sys, time
subprocess.run([sys.executable, "-Sc", {ORPHAN!r}])
print(os.getpid(), flush=True)
time.sleep(600)"""
    async with wired(1, setup={"cwd": os.getcwd()}, terminals=True) as (wire, session):
        answer = await wire.call("terminal/create", command=sys.executable, args=["-Sc", script])
        shown = session.view.terminals[terminal := answer["result"]["terminalId"]]
        while shown.text.count("\n") < 2:
            await anyio.sleep(0.01)
        pids = shown.text.split()
        assert [*map(is_running, pids)] == [True, True]
        if how != "connection":
            await wire.call(how, terminalId=terminal)
            await anyio.to_thread.run_sync(wait_until_gone, *pids)
    wait_until_gone(*pids)


def test_the_selector_loop_of_jupyter_and_uvicorn_can_start_an_agent():
    async def main():
        async with connect(AGENT) as agent:
            return (await (await agent.new_session(".")).prompt("hi")).text

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        assert runner.run(main()) == "hi"


async def test_a_quoted_command_line_starts_a_shim_in_a_folder_with_spaces(tmp_path):
    (folder := tmp_path / "Program Files (x86)").mkdir()
    (folder / "agent").write_text("#!/bin/sh")
    (folder / "agent.cmd").write_text(f'@"{sys.executable}" %*\n')
    printed = []
    async with connect(f'"{folder / "agent"}" "{AGENT[1]}"', stderr=printed.append) as agent:
        assert (await (await agent.new_session(".")).prompt("日本語")).text == "日本語"
    assert printed == ["日本語"]


@pytest.mark.parametrize(("name", "argument", "cause"), [("a.cmd", "a & b", "argument 1"), ("R&D.bat", "a", "'&'")])
async def test_nothing_is_given_to_cmd_exe_to_interpret(tmp_path, name, argument, cause):
    (tmp_path / name).write_text("@echo off\n")
    with pytest.raises(ProcessError, match=cause):
        async with connect([tmp_path / name, argument]):
            pass


async def test_programs_are_found_in_the_order_of_path_and_from_the_sessions_folder(tmp_path, monkeypatch):
    for name in ("work/gradlew.bat", "work/tool.cmd", "first/tool.cmd", "first/tool.js", "second/tool.bat"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"@echo {name} %1\n")
    shutil.copy(os.environ["COMSPEC"], tmp_path / "second/tool.exe")
    monkeypatch.chdir(tmp_path / "work")
    env = [
        {"name": "Path", "value": f'"{tmp_path}\\first";{tmp_path}\\second'},
        {"name": "PathExt", "value": ".JS;.EXE;.BAT;.CMD"},
    ]
    async with wired(1, setup={"cwd": tmp_path / "work"}, terminals=True) as (wire, _):
        assert await output_of(wire, "tool", "x", env=env) == "first/tool.cmd x"
        monkeypatch.chdir(tmp_path)
        for name in (".\\gradlew.bat", "./gradlew", "..\\work\\gradlew"):
            assert await output_of(wire, name, "x") == "work/gradlew.bat x"
        assert (await output_of(wire, 'echo "a b"&& gradlew x')).splitlines() == ['"a b"', "work/gradlew.bat x"]


def test_a_prompt_is_not_expanded():
    assert acpgen("run", "~ %PATH% $PATH *", "--", *AGENT).stdout == b"~ %PATH% $PATH *\n"


def test_nobody_is_asked_for_permission_when_the_output_goes_to_the_null_device():
    done = subprocess.run([*RUN, "edit", *SHOWCASE], input=b"", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert b"Refused: Edit app.py" in done.stderr
