"""An agent mounted in FastAPI that knows its caller. Each caller sees only their own sessions.

TOKENS=first=SECRET,second=ANOTHER uvicorn fastapi_agent:app
"""

import os

from fastapi import FastAPI

from acpgen.agent import Agent, Turn
from acpgen.server import bearer, starlette_routes

agent = Agent("greeter")


@agent.prompt
async def reply(turn: Turn) -> None:
    await turn.say(f"Hello, {turn.session.caller}. You said: {turn.text}")


# `authenticate` may be any function from a request to a caller's name, such as your application's own check.
endpoint = agent.asgi(authenticate=bearer(dict(pair.split("=", 1) for pair in os.environ["TOKENS"].split(","))))

app = FastAPI()
app.routes.extend(starlette_routes(endpoint, "/acp"))


@app.get("/health")
def health() -> dict[str, int]:
    return {"connections": endpoint.connection_count}
