"""The offline demo agent, for testing editors and clients with no model or key."""

import sys

import anyio

from acpgen.agent import Agent, Turn
from acpgen.rpc.errors import RemoteError

agent = Agent(
    "acpgen-demo",
    version="0.2.0",
    title="acpgen demo",
    accepts=["image", "audio", "resource"],
    mcp=["stdio", "http"],
    additional_directories=True,
)


@agent.prompt
async def echo(turn: Turn) -> None:
    await turn.say(turn.text)


@agent.command("stream", "Send this many message chunks", hint="N")
async def stream(turn: Turn, count: str) -> None:
    if count.isdecimal() and len(count) < 19:
        for index in range(int(count)):
            await turn.say(f"token {index} ")
    else:
        await echo(turn)


@agent.command("sleep", "Wait, until cancelled or for this long", hint="SECONDS")
async def sleep(turn: Turn, seconds: str) -> None:
    try:
        delay = float(seconds)
    except ValueError:
        delay = -1
    await (anyio.sleep(delay) if delay >= 0 else echo(turn))


@agent.command("tool", "Report a tool call and ask permission for it")
async def tool(turn: Turn, _: str) -> None:
    async with turn.tool("Demo tool", kind="execute") as call:
        await call.ask_permission()


@agent.command("read", "Read a file through the client", hint="PATH")
async def read(turn: Turn, path: str) -> None:
    if not path:
        await echo(turn)
    elif not turn.can("read_file"):
        await turn.say("The client cannot read files.")
    else:
        try:
            await turn.say(await turn.read_file(path))
        except RemoteError as error:
            await turn.say(f"The client cannot read {path}: {error.message}")


@agent.command("noise", "Write to standard output, which must not reach the client")
async def noise(turn: Turn, _: str) -> None:
    print("noise", end="")
    await anyio.run_process([sys.executable, "-IS", "-c", "print('noise from a child')"], stdout=None, stderr=None)
    await turn.say("done")


@agent.command("fail", "Raise an exception, whose text must not reach the client")
async def fail(turn: Turn, _: str) -> None:
    raise RuntimeError("demo secret")
