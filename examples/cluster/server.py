"""One node of a cluster. Every node runs this program with the same database and token.

DATABASE_URL=postgresql://USER:PASSWORD@HOST/NAME ACPGEN_TOKEN=SECRET NODE=a \
    uvicorn server:app --port 8001 --timeout-keep-alive 75 --timeout-graceful-shutdown 5
"""

import os

from acpgen.agent import Agent, Turn
from acpgen.agent.sql import SqlStore
from acpgen.server import bearer

NODE = os.environ.get("NODE") or f"process {os.getpid()}"

agent = Agent("clustered", store=SqlStore(os.environ["DATABASE_URL"]))


@agent.prompt
async def reply(turn: Turn) -> None:
    # The state is saved with each turn, so the count goes on wherever the session is resumed.
    count = turn.session.state["count"] = turn.session.state.get("count", 0) + 1
    await turn.say(f"{NODE} answers prompt {count}: {turn.text}")


@agent.command("deploy", "Stands for work that must not be done twice")
async def deploy(turn: Turn, argument: str) -> None:
    await turn.say(f"{NODE} is ready to deploy. ")
    await turn.say("Deployed." if await turn.ask_permission("Deploy") else "Not deployed.")


app = agent.asgi(authenticate=bearer(os.environ["ACPGEN_TOKEN"]))
