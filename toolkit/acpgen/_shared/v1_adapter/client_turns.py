"""Finds the end of each prompt's turn among a v2 session's updates, since v1 answers a prompt only then."""

from acpgen import v2
from acpgen.rpc.backend import Backend


class Ending:
    """Where the idle state that ends one turn will be put."""

    idle: v2.IdleStateUpdate | None = None


class TurnEndings:
    def __init__(self, backend: Backend) -> None:
        self.active = False
        """Whether the session is in a turn."""
        self.prompted = False
        self.unanswered = 0
        """How many prompts the agent has been given and has not accepted yet."""
        self._changed = backend.condition()
        self._current, self._last = Ending(), Ending()
        self._prompts: list[str] = []
        self._last_prompts: list[str] = []

    def is_echo(self, message_id: str) -> bool:
        """Whether a user's message repeats a prompt. It may come before the agent has told us the prompt's id."""
        if message_id not in self._prompts:
            if not self.unanswered:
                return False
            self._prompts.append(message_id)
        self.active = True
        return True

    def saw_state(self, state: v2.StateUpdate) -> None:
        if not isinstance(state, v2.IdleStateUpdate):
            self.active = True
        elif self.active:
            self.end(state)

    def end(self, idle: v2.IdleStateUpdate) -> None:
        self.active = False
        self._current.idle = idle
        self._last, self._current = self._current, Ending()
        self._last_prompts, self._prompts = self._prompts, []
        self._changed.notify_all()

    def accepted(self, message_id: str) -> Ending:
        """The ending of an accepted prompt's turn. An agent may finish a short turn before it accepts the prompt."""
        self.prompted = True
        if message_id in self._last_prompts:
            return self._last
        self._prompts.append(message_id)
        return self._current

    async def wait(self, ending: Ending) -> v2.IdleStateUpdate:
        while ending.idle is None:
            await self._changed.wait()
        return ending.idle
