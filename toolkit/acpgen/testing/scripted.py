"""An agent that plays a script, for testing clients."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

import anyio
import msgspec

from acpgen import v2
from acpgen.agent import Agent, StopReason, ToolKind, Turn
from acpgen.rpc.errors import RpcError


class UseTool(msgspec.Struct, frozen=True):
    """Run a tool call. With `ask` it needs permission, and fails without it."""

    title: str
    kind: ToolKind = "other"
    output: str | None = None
    ask: bool = False


class Stop(msgspec.Struct, frozen=True):
    """End the turn with this reason."""

    reason: StopReason


class Hang(msgspec.Struct, frozen=True):
    """Wait until the turn is cancelled."""


class Disconnect(msgspec.Struct, frozen=True):
    """Cut the connection in the middle of the turn."""


Step = str | v2.SessionUpdate | UseTool | Stop | Hang | Disconnect | RpcError | Callable[[Turn[Any]], Awaitable[object]]


class ScriptedAgent(Agent[Any]):
    """Answers each prompt with the next of `turns`, in v1 or v2.

    A turn is a step or a list of steps. Text is said, an update is sent, an `RpcError` fails the turn, and an async
    function is called with the `acpgen.agent.Turn`. A prompt beyond the script is an AssertionError.
    """

    def __init__(self, *turns: Step | Sequence[Step], protocols: Sequence[Literal[1, 2]] = (1, 2)) -> None:
        super().__init__("scripted", protocols=protocols, accepts=["image", "audio", "resource"], mcp=["stdio", "http"])
        self.prompts: list[str] = []
        """The text of each prompt so far."""
        self.answers: list[bool] = []
        """For each permission request so far, whether the client allowed it."""
        self._turns = turns
        self.prompt(self._play)

    async def _play(self, turn: Turn[Any]) -> StopReason | None:
        self.prompts.append(turn.text)
        if len(self.prompts) > len(self._turns):
            raise AssertionError(f"prompt {len(self.prompts)} came, but the script has {len(self._turns)} turns")
        steps = self._turns[len(self.prompts) - 1]
        for step in steps if isinstance(steps, Sequence) and not isinstance(steps, str) else [steps]:
            match step:
                case str():
                    await turn.say(step)
                case UseTool():
                    await self._use(turn, step)
                case Stop():
                    return step.reason
                case Hang():
                    await anyio.sleep_forever()
                case Disconnect():
                    await turn.client.connection.transport.aclose()
                    await anyio.sleep_forever()
                case RpcError():
                    raise step
                case _ if callable(step):
                    await step(turn)
                case _:
                    await turn.send(step)
        return None

    async def _use(self, turn: Turn[Any], step: UseTool) -> None:
        async with turn.tool(step.title, kind=step.kind) as tool:
            if step.ask:
                self.answers.append(allowed := await tool.ask_permission())
                if not allowed:
                    return
            if step.output is not None:
                await tool.output(step.output)
