"""At DEBUG the log shows every message, and never a credential."""

import json
import logging
from itertools import count

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from acpgen.rpc.masking import masked_message
from tests.support import NEW_SESSION, Plain, notification, prompt, raw_client, request

pytestmark = pytest.mark.anyio

_numbers = count()


@pytest.fixture
def secret(caplog):
    """A new one for each test, because the log remembers those that it has seen."""
    caplog.set_level(logging.DEBUG, "acpgen")
    return f"hunter2-{next(_numbers):06}"


def server(**members):
    return request("session/new", NEW_SESSION | {"mcpServers": [{"name": "tools", **members}]})


async def test_each_message_is_logged_once_and_only_at_debug(caplog):
    async with raw_client(Plain) as peer:
        caplog.set_level(logging.INFO, "acpgen")
        await peer.ask(request("session/new", NEW_SESSION, "quiet"))
        caplog.set_level(logging.DEBUG, "acpgen")
        await peer.ask(request("session/new", NEW_SESSION))
    assert [(words[2], json.loads(words[3])) for words in (text.split(" ", 3) for text in caplog.messages)] == [
        ("received", request("session/new", NEW_SESSION)),
        ("sent", {"jsonrpc": "2.0", "id": 1, "result": {"sessionId": "s"}}),
    ]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    "message",
    [
        server(env=[{"name": "ANYTHING", "value": "@"}]),
        server(env={"ANYTHING": "@"}),
        server(headers=[{"name": "X-Thing", "value": "@"}]),
        server(args=["--connect", "@"]),
        server(url="https://me:@@example.com/"),
        server(url="https://example.com/?a=1&sig=@"),
        request("authenticate", {"methodId": "key", "_meta": {"gateway": {"anything": "@"}}}),
        request("auth/login", {"methodId": "key", "code": "@"}),
        request("providers/set", {"id": "main", "headers": {"X-Thing": "@"}}),
        request("session/set_config_option", {"configId": "api_key", "value": "@"}),
        request("terminal/create", {"command": "tool", "args": ["--token", "@"]}),
        notification("_x", {"_meta": {"apiKey": "@"}}),
        notification("_x", {"deep": [{"refresh_token": "@"}]}),
        prompt("run curl -H 'Authorization: Bearer @'"),
        prompt("OPENAI_API_KEY=@ tool"),
        prompt('the file has {"password": "@"}'),
        prompt("try sk-proj-0123456789@"),
        rb'{"jsonrpc":"2.0","method":"_x","params":{"\u0065nv":{"A":"@"}}}',
        b'{"jsonrpc":"2.0","method":"_x","params":{"env":[{"name":"A","value":"@"',
        b'\xef\xbb\xbf{"jsonrpc":"2.0","method":"_x","params":{"headers":{"A":"@"}}}',
    ],
)
async def test_no_credential_is_logged(message, secret, caplog):
    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    async with raw_client(Plain) as peer:
        await peer.send(data.replace(b"@", secret.encode(), 1))
        await peer.until_probe()
    assert "***" in caplog.text
    assert secret not in caplog.text


async def test_a_credential_stays_hidden_where_it_is_repeated(secret, caplog):
    class Agent(Plain):
        async def session_new(self, params):
            raise OSError(f"cannot use {params.mcp_servers[0].env[0].value}")

    async with raw_client(Agent) as peer:
        await peer.ask(server(command="/tool", args=[], env=[{"name": "PIN", "value": secret}]))
        await peer.ask(prompt(f"why did {secret} fail?"))
    assert "OSError: cannot use ***" in caplog.text
    assert '{"name":"PIN","value":"***"}' in caplog.text
    assert secret not in caplog.text


def test_what_is_no_credential_stays():
    message = request("session/prompt", {"idempotencyKey": "k", "usage": {"inputTokens": 12}, "text": "a token of it"})
    assert json.loads(masked_message(json.dumps(message).encode())) == message


@given(st.binary(max_size=40) | st.text(max_size=40).map(lambda text: json.dumps({text: text}).encode()))
@example(rb'"\ud800"')
def test_any_input_gives_one_line_that_can_be_written(data):
    line = masked_message(data)
    assert not set(line.encode()) & set(range(0x20))
