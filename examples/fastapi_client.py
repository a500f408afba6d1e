"""A web back end that gives each chat an agent of its own: `uvicorn fastapi_client:app`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException

from acpgen.client import Session, Turn, View, allow_kinds, connect

chats: dict[str, Session] = {}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    for session in [*chats.values()]:
        await session.agent.aclose()


app = FastAPI(lifespan=lifespan)


async def find(chat_id: str) -> Session:
    if chat_id not in chats:
        raise HTTPException(404)
    return chats[chat_id]


Chat = Annotated[Session, Depends(find)]


@app.post("/chats")
async def open_chat() -> str:
    agent = await connect(["acpgen", "demo"], permissions=allow_kinds("read"))
    try:
        session = await agent.new_session()
    except BaseException:
        await agent.aclose()
        raise
    chats[session.id] = session
    return session.id


@app.post("/chats/{chat_id}/turns")
async def take_turn(chat: Chat, text: Annotated[str, Body(embed=True)]) -> Turn:
    return await chat.prompt(text)


@app.get("/chats/{chat_id}")
async def show_chat(chat: Chat) -> View:
    return chat.view


@app.delete("/chats/{chat_id}")
async def close_chat(chat: Chat) -> None:
    await chats.pop(chat.id).agent.aclose()
