"""A web back end that opens an agent in one request, prompts it in the next, and closes it in a third."""

from tests.programs import ways_in

# isort: split
from fastapi import FastAPI

app = FastAPI()
app.get("/all")(ways_in.use_all)


@app.get("/open")
async def open_agent():
    app.state.agent = await ways_in.connect_to_child()
    app.state.session = await app.state.agent.new_session()


@app.get("/prompt")
async def prompt():
    return (await app.state.session.prompt("Hi")).text


@app.get("/close")
async def close():
    await app.state.agent.aclose()
