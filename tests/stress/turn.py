"""An agent whose turn both streams and calls back: `python -m tests.stress.turn BACKEND`."""

import sys

import anyio

from acpgen import v1
from acpgen.transports import run_agent
from tests.support import Plain, say

STEPS = 12


class Worker(Plain):
    turn = None

    async def session_prompt(self, params):
        with anyio.CancelScope() as self.turn:
            for step in range(STEPS):
                await self.client.session_update(session_id="s", update=say(str(step)))
                if step % 3 == 0:
                    read = await self.client.fs_read_text_file(session_id="s", path=f"/{step}")
                    assert read.content == f"/{step}"
            return v1.PromptResponse(stop_reason="end_turn")
        return v1.PromptResponse(stop_reason="cancelled")

    async def session_cancel(self, params):
        if self.turn is not None:
            self.turn.cancel()


if __name__ == "__main__":
    run_agent(Worker, backend=sys.argv[1])
