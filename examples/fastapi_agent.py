"""An agent mounted in FastAPI that knows its caller. Each caller sees only their own sessions.

TOKENS=first=SECRET,second=ANOTHER uvicorn fastapi_agent:app
"""

import os
from secrets import compare_digest
from typing import Annotated

from fastapi import Depends, FastAPI
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from acpgen.agent import Agent, Turn
from acpgen.server import fastapi_router

TOKENS = dict(pair.split("=", 1) for pair in os.environ["TOKENS"].split(","))

agent = Agent("greeter")


@agent.prompt
async def reply(turn: Turn) -> None:
    await turn.say(f"Hello, {turn.session.caller}. You said: {turn.text}")


async def current_user(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str | None:
    """Stands for your application's own dependency. It guards HTTP and WebSocket alike, and None gives 401."""
    given = bearer.credentials.encode()
    return next((name for name, token in TOKENS.items() if compare_digest(token.encode(), given)), None)


endpoint = agent.asgi()

app = FastAPI()
app.include_router(fastapi_router(endpoint, "/acp", caller=current_user))


@app.get("/health")
def health() -> dict[str, int]:
    return {"connections": endpoint.connection_count}
