"""A page in a real Chromium, against the listener and against FastAPI on uvicorn."""

import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import anyio
import pytest
import uvicorn
from fastapi import Depends, FastAPI
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from acpgen.agent import Agent
from acpgen.server import Endpoint, bearer, fastapi_router, listen
from tests.remote.support import server_tls

pytestmark = [pytest.mark.interop, pytest.mark.anyio]

TOKEN = "a/token+like=base64"
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--ignore-certificate-errors"),
    # The page gets origins that are not localhost, and the browser can look up no other name.
    "--host-resolver-rules=MAP *.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),  # As root, it cannot start without.
]

agent = Agent("greeter")


@agent.prompt
async def reply(turn):
    await turn.say(f"{turn.session.caller} said ")
    await turn.say(turn.text)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def site():
    """Serves the page, and collects its reports."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(Path(__file__).with_name("page.html").read_bytes())

        def do_POST(self):
            server.reports.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reports = queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def browser(url, profile):
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "install Chromium, or name its program in CHROMIUM"
    command = [program, *FLAGS, f"--user-data-dir={profile}", url]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@asynccontextmanager
async def on_listener(origin, ssl=None):
    async with listen(Endpoint(agent, authenticate=bearer({"ann": TOKEN}), allowed_origins=origin), ssl=ssl) as at:
        yield at.url


def on_listener_with_http2(origin):
    return on_listener(origin, server_tls())


@asynccontextmanager
async def on_fastapi(origin):
    def user(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
        return "ann" if credentials.credentials == TOKEN else None

    app, endpoint = FastAPI(), Endpoint(agent, allowed_origins=origin)
    app.include_router(fastapi_router(endpoint, caller=user))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listening])
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/acp"
            await endpoint.shutdown()
            server.should_exit = True


async def visit(site, serving, name, token, profile):
    async with serving(f"http://app.example:{site.server_port}") as url:
        with browser(f"http://{name}:{site.server_port}/?{urlencode({'url': url, 'token': token})}", profile):
            return await anyio.to_thread.run_sync(site.reports.get, True, 90)


@pytest.mark.parametrize("serving", [on_listener, on_listener_with_http2, on_fastapi])
async def test_a_page_from_an_allowed_origin_completes_a_turn(site, serving, tmp_path):
    turn = {"text": "ann said héllo", "stopReason": "end_turn"}
    assert await visit(site, serving, "app.example", TOKEN, tmp_path) == {
        "ws": turn | {"protocol": "acp.v1"},
        "http": turn,
    }


@pytest.mark.parametrize("serving", [on_listener, on_fastapi])
async def test_a_page_from_another_origin_is_refused_although_it_has_the_token(site, serving, tmp_path):
    assert await visit(site, serving, "other.example", TOKEN, tmp_path) == {"ws": "refused", "http": "refused"}


async def test_a_page_with_a_wrong_token_can_read_its_401(site, tmp_path):
    assert await visit(site, on_listener, "app.example", "wrong", tmp_path) == {"ws": "refused", "http": "status 401"}
