"""What the scripted models and tools do, whichever framework runs them.

A prompt's text is a JSON list with one step for each model call. A step may `think` and `say` lists of chunks, make
`calls`, `hang` or `fail` after that, and name its `finish` reason. Like a provider, the model refuses a conversation in
which a call has no result. It leaves the conversation that it saw in `seen.json`.
"""

import asyncio
import json
import time
from pathlib import Path
from uuid import uuid4

from acpgen.integrations import current_turn

_both_started = asyncio.Barrier(2)


def next_step(seen):
    """`seen` has a (role, value) pair for each text, file, call and result, and ("model", None) for each response."""
    Path("seen.json").write_text(json.dumps(seen))
    waiting = set()
    for role, value in seen:
        if role == "call":
            waiting.add(value)
        elif role == "result":
            waiting.remove(value[0])
        elif role in ("user", "model"):
            assert not waiting, "a call has no result"
    assert not waiting, "a call has no result"
    start = max(n for n, (role, value) in enumerate(seen) if role == "user" and value.startswith("["))
    steps, _ = json.JSONDecoder().raw_decode(seen[start][1])
    step = steps[sum(role == "model" for role, _ in seen[start:])]
    return step | {"calls": [(uuid4().hex, name, json.dumps(arguments)) for name, arguments in step.get("calls", ())]}


async def end_step(step):
    if step.get("hang"):
        await asyncio.Event().wait()
    if step.get("fail"):
        raise RuntimeError("the secret key is wrong")


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def shout(text: str) -> str:
    """Run in a thread."""
    return f"{text.upper()} in {Path(current_turn().session.cwd).name}"


async def meet(name: str) -> str:
    """Return only once two calls are running."""
    await _both_started.wait()
    return f"met {name}"


async def crash() -> str:
    """Raise what no framework expects."""
    raise RuntimeError("the secret key is wrong")


async def remove(path: str) -> str:
    """Needs approval."""
    Path(path).unlink()
    return f"removed {path}"


async def write_late(path: str) -> str:
    """Write a file once `go` exists. Its clean-up awaits, and leaves `stopped`."""
    try:
        await current_turn().say("waiting")
        while not Path("go").exists():
            await asyncio.sleep(0.01)
        Path(path).touch()
        return "written"
    finally:
        await asyncio.sleep(0.01)
        Path("stopped").touch()


def work_in_thread() -> str:
    """Work until the turn is cancelled, and a little longer."""
    Path("started").touch()
    while not current_turn().cancelled:
        time.sleep(0.01)
    time.sleep(0.3)
    Path("stopped").touch()
    return "stopped early"


TOOLS = [add, shout, meet, crash, write_late, work_in_thread]


async def describe(tool, name, arguments):
    if name == "remove":
        await tool.update(title=f"Remove {arguments['path']}", kind="delete")
