"""Every way into acpgen works on each host that users have, as a separate program, with and without sniffio."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

pytestmark = pytest.mark.programs

ROOT = Path(__file__).parents[2]
WORKS = "every way works"


@pytest.fixture(params=["present", "absent"])
def env(request):
    return os.environ | {"HOST_SNIFFIO": request.param, "HOST_LOOP": "plain", "PYTHONPATH": str(ROOT)}


def python(*arguments, env):
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("loop", ["plain", "uvloop", "eager"])
def test_event_loop(loop, env):
    if loop == "eager" and sys.version_info < (3, 12):
        pytest.skip("eager tasks came with Python 3.12")
    done = python("-W", "default::ResourceWarning", "-m", "tests.programs.ways_in", env=env | {"HOST_LOOP": loop})
    assert (done.returncode, done.stdout) == (0, f"{WORKS}\n"), done.stderr
    for complaint in ("never awaited", "never retrieved", "was destroyed", "ResourceWarning", "Exception ignored"):
        assert complaint not in done.stderr


def test_uvicorn(env):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        fd, port = listening.fileno(), listening.getsockname()[1]
        command = [sys.executable, "-m", "uvicorn", "tests.programs.web_app:app", "--fd", str(fd)]
        server = subprocess.Popen(command, env=env, pass_fds=[fd])
    try:
        get = build_opener(ProxyHandler({})).open
        answers = [json.load(get(f"http://127.0.0.1:{port}/{path}")) for path in ("open", "prompt", "close", "all")]
    finally:
        server.terminate()
        server.wait()
    assert answers == [None, "Hi True", None, WORKS]


def test_pytest_asyncio(env):
    options = ["-q", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider", "-p", "pytest_asyncio.plugin"]
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = python("-m", "pytest", *options, Path(__file__).with_name("under_pytest_asyncio.py"), env=env)
    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout + done.stderr


def test_jupyter(env, tmp_path):
    from jupyter_client.manager import run_kernel

    cells = [
        "from tests.programs import ways_in",
        "agent = await ways_in.connect_to_child()",
        "print((await (await agent.new_session()).prompt('Hi')).text)",
        "await agent.aclose()",
        "print(await ways_in.use_all())",
    ]
    printed = []

    def keep(message):
        if message["content"].get("name") == "stdout":
            printed.append(message["content"]["text"])

    with run_kernel(env=env | {"IPYTHONDIR": str(tmp_path)}) as kernel:
        for cell in cells:
            result = kernel.execute_interactive(cell, output_hook=keep, timeout=100)["content"]
            assert result["status"] == "ok", "\n".join(result["traceback"])
    assert "".join(printed) == f"Hi True\n{WORKS}\n"


FORGETFUL = """
import os, sys
from tests.programs import environment, ways_in
from acpgen.client import connect

async def main():
    global agent
    # The shell stays after its agent has seen the end of its input, as a careless agent would.
    agent = await connect(["sh", "-c", 'echo $$ > "$0"; "$@"; exec sleep 100', sys.argv[1], *ways_in.COMMAND],
                          env=environment.SETTINGS)
    await agent.new_session()

environment.run(main)
"""


def test_a_forgotten_connection_leaves_no_process(env, tmp_path):
    done = python("-c", FORGETFUL, tmp_path / "pid", env=env)
    assert (done.returncode, done.stderr) == (0, "")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
