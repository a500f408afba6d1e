"""What web pages, desktop applications and bridges send over WebSocket."""

import json
import logging
from urllib.parse import quote

import anyio
import pytest
from websockets.exceptions import InvalidStatus

from acpgen import v1
from acpgen.rpc import UsageError
from acpgen.server import DialIn, Endpoint, bearer, listen
from tests.remote.support import INITIALIZE, bare, statuses, websocket, ws
from tests.support import NEW_SESSION, Plain, request, response

pytestmark = pytest.mark.anyio

BASE64_TOKEN = "s3cret/with+signs=="


@pytest.mark.parametrize(
    ("offered", "selected"),
    [
        (["acp.v1", "bearer.s3cret"], "acp.v1"),
        (["bearer.s3cret", "chat", "acp.v2", "acp.v1"], "acp.v2"),
        (["acp", "bearer." + quote(BASE64_TOKEN, safe="")], "acp"),
        (["bearer.s3cret"], None),
    ],
)
async def test_a_page_offers_its_token_as_a_subprotocol(offered, selected, caplog):
    caplog.set_level(logging.DEBUG)
    quiet = logging.Logger("the client's own", logging.CRITICAL)
    async with (
        bare(authenticate=bearer({"ann": "s3cret", "bob": BASE64_TOKEN})) as client,
        websocket(ws(client.url), subprotocols=offered, logger=quiet) as socket,
    ):
        assert socket.subprotocol == selected
        assert "s3cret" not in str(socket.response.headers) + caplog.text


@pytest.mark.parametrize("offered", [["acp.v1"], ["acp.v1", "bearer.wrong"], ["bearer.s3cret", "bearer.other"]])
async def test_a_wrong_or_second_token_is_refused(offered):
    async with bare(authenticate=bearer("s3cret")) as client:
        with pytest.raises(InvalidStatus, match="401"):
            await websocket(ws(client.url), subprotocols=offered).__aenter__()


@pytest.mark.parametrize("opens_in_binary", [True, False])
async def test_binary_frames_are_read_if_initialize_came_in_one(opens_in_binary):
    async with bare(Endpoint(Plain)) as client, websocket(ws(client.url)) as socket:
        await socket.send(json.dumps(INITIALIZE), text=not opens_in_binary)
        assert json.loads(await socket.recv())["id"] == "init"
        await socket.send(json.dumps(INITIALIZE | {"id": "binary"}), text=False)
        await socket.send(json.dumps(request("session/new", NEW_SESSION, "text")))
        assert json.loads(await socket.recv())["id"] == ("binary" if opens_in_binary else "text")


async def test_an_agent_that_dials_in_may_answer_in_binary():
    async def agent(url):
        async with websocket(url) as socket:
            opening = json.loads(await socket.recv())
            await socket.send(json.dumps(response(opening["id"], {"protocolVersion": 1})).encode())
            await socket.wait_closed()

    door = DialIn()
    async with listen(door) as listener, anyio.create_task_group() as tasks:
        tasks.start_soon(agent, listener.ws_url)
        async with v1.connect((await door.accept()).transport) as peer:
            assert (await peer.initialize(protocol_version=1)).protocol_version == 1


async def test_frames_end_in_a_newline_both_ways():
    async with bare(Endpoint(Plain)) as client, websocket(ws(client.url)) as socket:
        await socket.send(json.dumps(INITIALIZE) + "\r\n")
        frames = [await socket.recv()]
        for id in range(20):
            await socket.send(json.dumps(request("session/new", NEW_SESSION, id)) + "\n")
        frames += [await socket.recv() for _ in range(20)]
    assert all("result" in json.loads(frame) and frame.index("\n") == len(frame) - 1 for frame in frames)


DESKTOP_ORIGINS = [
    "tauri://localhost",
    "http://tauri.localhost",
    "app://obsidian.md",
    "app://.",
    "file://",
    "vscode-file://vscode-app",
    "wails://wails.localhost:34115",
    "safari-web-extension://8F1E0C2A-77B1-4C0D-9E55-0A1B2C3D4E5F",
    "null",
]


async def test_each_desktop_origin_can_be_allowed_by_name():
    async with bare() as client:
        assert {(await client.post(INITIALIZE, origin=origin)).status_code for origin in DESKTOP_ORIGINS} == {403}
    async with bare(allowed_origins=DESKTOP_ORIGINS) as client:
        for origin in DESKTOP_ORIGINS:
            assert await statuses(client, origin=origin) == (200, 101)
            assert (await client.post(INITIALIZE, origin=origin)).headers["access-control-allow-origin"] == origin
        assert await statuses(client, origin="app://other") == (403, 403)


async def test_an_applications_scheme_can_be_allowed_where_its_names_are_random():
    async with bare(allowed_origins="vscode-webview://*") as client:
        assert await statuses(client, origin="vscode-webview://1n7o2k0d3") == (200, 101)
        assert await statuses(client, origin="moz-extension://1n7o2k0d3") == (403, 403)
    with pytest.raises(UsageError, match="not an origin"):
        Endpoint(Plain, allowed_origins="https://*")
