"""An agent that does what its prompt says."""

import os
import subprocess
import sys

import anyio

from acpgen.agent import Agent

agent = Agent("windows")

# The middle process exits at once, so nothing but the job shows whose the sleeper is.
ORPHAN = """import subprocess as s, sys
sleeper = s.Popen([sys.executable, "-Sc", "import time; time.sleep(600)"], creationflags=s.DETACHED_PROCESS)
print(sleeper.pid)"""


@agent.prompt
async def prompt(turn):
    match turn.text:
        case "wait":
            await turn.say("waiting\n")
            await anyio.sleep_forever()
        case "orphan":
            with subprocess.Popen([sys.executable, "-Sc", ORPHAN], stdout=subprocess.PIPE) as middle:
                await turn.say(f"{os.getpid()} {int(middle.stdout.readline())}\n")
        case text:
            print(text)
            await turn.say(text)


if __name__ == "__main__":
    agent.run()
