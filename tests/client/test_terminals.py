import os
import sys

import anyio
import pytest

from acpgen.client import Terminals
from tests.client.wire import wired
from tests.platforms import is_running

pytestmark = [pytest.mark.anyio, pytest.mark.posix("needs sh; tests/windows runs commands")]


async def start(wire, script, **params):
    answer = await wire.call("terminal/create", command="sh", args=["-c", script], **params)
    return answer["result"]["terminalId"]


async def finished(wire, script, **params):
    terminal = await start(wire, script, **params)
    await wire.call("terminal/wait_for_exit", terminalId=terminal)
    return (await wire.call("terminal/output", terminalId=terminal))["result"]


async def test_a_command_runs_in_the_session_with_a_safe_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "key")
    async with wired(1, setup={"cwd": tmp_path}, terminals=True) as (wire, session):
        result = await finished(wire, 'pwd; cat; echo "$A$SECRET" >&2; exit 3', env=[{"name": "A", "value": "a"}])
        assert result == {"output": f"{tmp_path}\na\n", "truncated": False, "exitStatus": {"exitCode": 3}}
        [shown] = session.view.terminals.values()
        assert (shown.text, shown.exit_status.exit_code) == (result["output"], 3)


async def test_output_is_cut_from_the_start_at_a_character():
    async with wired(1, terminals=Terminals(max_output_bytes=8)) as (wire, _):
        assert (await finished(wire, "printf ééé", outputByteLimit=5))["output"] == "éé"
        assert (await finished(wire, r"printf '\377\377\377'"))["output"] == "\ufffd\ufffd"
        flood = await finished(wire, "head -c 3000000 /dev/zero; printf 12345678", outputByteLimit=10**9)
        assert (flood["output"], flood["truncated"]) == ("12345678", True)


@pytest.mark.parametrize("how", ["terminal/kill", "terminal/release", "session", "connection"])
@pytest.mark.skipif(sys.platform != "linux", reason="macOS cannot follow a process that leaves the group")
async def test_no_process_is_left(how):
    script = "sleep 60 & a=$!; b=$(setsid sh -c 'sleep 60 >/dev/null 2>&1 & echo $!'); echo $$ $a $b; wait"
    async with wired(1, terminals=True) as (wire, session):
        terminal = await start(wire, script)
        while not (pids := (await wire.call("terminal/output", terminalId=terminal))["result"]["output"].split()):
            await anyio.sleep(0.01)
        assert [*map(is_running, pids)] == [True] * 3
        if how == "session":
            await session.close()
        elif how != "connection":
            await wire.call(how, terminalId=terminal)
            after = await wire.call("terminal/wait_for_exit", terminalId=terminal)
            assert after.get("result") == ({"signal": "SIGTERM"} if how == "terminal/kill" else None)
    with anyio.fail_after(10):
        while any(map(is_running, pids)):
            await anyio.sleep(0.01)


async def test_refusals_name_the_cause(tmp_path):
    async with wired(1, setup={"cwd": tmp_path}, terminals=Terminals(max_terminals=1)) as (wire, _):
        for params, cause in [
            ({"command": "echo hi", "args": ["x"]}, "cannot start"),
            ({"command": "true", "cwd": "/"}, "outside"),
        ]:
            assert cause in (await wire.call("terminal/create", **params))["error"]["message"]
        await start(wire, "true")
        assert "max_terminals" in (await wire.call("terminal/create", command="true"))["error"]["message"]
        assert (await wire.call("terminal/output", terminalId="none"))["error"]["code"] == -32002


async def test_a_line_without_arguments_runs_in_the_shell(tmp_path):
    (program := tmp_path / "a program").write_text("#!/bin/sh\necho direct")
    program.chmod(0o700)
    async with wired(1, terminals=True) as (wire, session):
        for params, expected in [
            ({"command": "echo one && echo two"}, "one\ntwo\n"),
            ({"command": "echo", "args": ["one && echo $HOME"]}, "one && echo $HOME\n"),
            ({"command": str(program)}, "direct\n"),
        ]:
            terminal = (await wire.call("terminal/create", **params))["result"]["terminalId"]
            await wire.call("terminal/wait_for_exit", terminalId=terminal)
            assert session.view.terminals[terminal].text == expected


async def test_the_view_shows_output_while_the_command_runs_and_keeps_only_its_end():
    async with wired(1, terminals=Terminals(max_output_bytes=100)) as (wire, session):
        shown = session.view.terminals[await start(wire, "seq 100000; sleep 60")]
        with anyio.fail_after(10):
            while not shown.text.endswith("\n100000\n"):
                await anyio.sleep(0.01)
        assert (shown.exit_status, len(shown.text) <= 200) == (None, True)


async def test_the_view_keeps_only_the_end_of_output_that_trickles(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    async with wired(1, terminals=Terminals(max_output_bytes=10)) as (wire, session):
        with open(os.open(pipe, os.O_RDWR), "wb", buffering=0) as feed, anyio.fail_after(20):
            shown = session.view.terminals[await start(wire, f"cat {pipe}")]
            for letter in "abc":
                feed.write(letter.encode() * 9)
                while not shown.text.endswith(letter):
                    await anyio.sleep(0.01)
        assert shown.text == "b" + "c" * 9


async def test_a_terminal_belongs_to_its_session():
    async with wired(1, terminals=True) as (wire, _):
        await wire.update("subagent_update", sessionId="child")
        answer = await wire.call("terminal/output", sessionId="child", terminalId=await start(wire, "true"))
        assert answer["error"]["code"] == -32002


@pytest.mark.parametrize(
    ("proxy", "shown"),
    [
        ("http://ann:p@ss/w0rd@proxy.example:3128/", "http://proxy.example:3128/"),
        ("socks5h://token@[::1]:1080", "socks5h://[::1]:1080"),
        ("ann:password@proxy.example:3128", "proxy.example:3128"),
        ("http://proxy.example:3128", "http://proxy.example:3128"),
    ],
)
async def test_a_command_gets_the_proxy_but_not_its_password(proxy, shown, monkeypatch):
    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setenv("ALL_PROXY", proxy)
    monkeypatch.setenv("SSL_CERT_FILE", "/home/ann@corp/ca.pem")
    line = 'echo "$https_proxy $ALL_PROXY $SSL_CERT_FILE"'
    for terminals, expected in [(True, shown), (Terminals(inherit_env=True), proxy)]:
        async with wired(1, terminals=terminals) as (wire, _):
            assert (await finished(wire, line))["output"].split() == [expected, expected, "/home/ann@corp/ca.pem"]
