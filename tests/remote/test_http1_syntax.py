"""Requests that two HTTP parsers might read differently, and other unusual ones, sent to the listener."""

import json

import pytest

from acpgen.server import bearer
from acpgen.server._exchange import Refused
from acpgen.server._listener._http1_syntax import Head, RequestParser
from tests.remote.support import INITIALIZE, connected, status
from tests.stress.wires import encode

pytestmark = pytest.mark.anyio

BODY = encode(INITIALIZE)
LENGTH = b"Content-Length: %d" % len(BODY)
CHUNKED = b"Transfer-Encoding: chunked"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk"


def chunks(trailer=b""):
    return b"3;note=1\r\n%b\r\n%x\r\n%b\r\n0\r\n%b\r\n" % (BODY[:3], len(BODY) - 3, BODY[3:], trailer)


def post(*lines, body=BODY, start=b"POST /acp HTTP/1.1", host=b"Host: localhost"):
    return b"\r\n".join([start, host, b"Content-Type: application/json", *lines, b"", body])


async def rest(stream):
    return b"".join([data async for data in stream])


REFUSED = {
    "a length beside chunks": (post(b"Content-Length: 4", CHUNKED, body=chunks()), 400),
    "chunks beside a length": (post(CHUNKED, b"Content-Length: 4", body=chunks()), 400),
    "chunks in HTTP/1.0": (post(CHUNKED, body=chunks(), start=b"POST /acp HTTP/1.0"), 400),
    "two lengths": (post(LENGTH, b"Content-Length: 0"), 400),
    "a signed length": (post(b"Content-Length: +%d" % len(BODY)), 400),
    "an endless length": (post(b"Content-Length: " + b"9" * 5000), 400),
    "another coding": (post(b"Transfer-Encoding: gzip, chunked", body=chunks()), 501),
    "a space before the colon": (post(b"Transfer-Encoding : chunked", body=chunks()), 400),
    "a bare line feed": (post(b"A: b\n" + CHUNKED, body=chunks()), 400),
    "a bare carriage return": (post(b"A: b\r" + CHUNKED, body=chunks()), 400),
    "a null": (post(b"A: b\x00c", LENGTH), 400),
    "a bad chunk size": (post(CHUNKED, body=b"0x3\r\nabc\r\n0\r\n\r\n"), 400),
    "a chunk that overruns": (post(CHUNKED, body=b"1\r\nabc\r\n0\r\n\r\n"), 400),
    "an endless trailer": (post(CHUNKED, body=chunks(b"A: b\r\n" * 100_000)), 400),
    "two hosts": (post(b"Host: localhost", LENGTH), 400),
    "no host": (post(LENGTH, host=b"A: b"), 400),
    "HTTP/0.9": (b"GET /acp\r\n\r\n", 400),
    "a large head": (post(b"A: " + b"b" * 70_000, LENGTH), 431),
}


@pytest.mark.parametrize("name", REFUSED)
async def test_an_ambiguous_request_is_refused_and_nothing_after_it_is_served(name):
    sent, expected = REFUSED[name]
    async with connected() as stream:
        await stream.send(sent + post(LENGTH))
        assert await status(stream) == expected
        assert b"protocolVersion" not in await rest(stream)


UNUSUAL = {
    "chunks": post(CHUNKED, body=chunks(b"A: b\r\n")),
    "an empty header": post(b"A:", LENGTH, b"B: "),
    "spaces around a value": post(LENGTH, host=b"Host: \t localhost \t"),
    "a declined upgrade": post(H2C, LENGTH),
    "a declined upgrade with chunks": post(H2C, CHUNKED, body=chunks()),
    "an unknown upgrade": post(b"Connection: upgrade\r\nUpgrade: TLS/1.2", LENGTH),
    "a whole URL": post(LENGTH, start=b"POST http://localhost/acp?a=b HTTP/1.1"),
}


@pytest.mark.parametrize("name", UNUSUAL)
async def test_an_unusual_request_is_served_and_so_is_the_next(name):
    async with connected() as stream:
        await stream.send(UNUSUAL[name] * 2)
        assert [await status(stream), await status(stream)] == [200, 200]


@pytest.mark.parametrize("name", UNUSUAL)
def test_a_request_is_the_same_wherever_it_is_split(name):
    def parsed(*pieces):
        parser = RequestParser(allow_h2c=True)
        for piece in pieces:
            parser.feed(piece)
        assert not any(isinstance(event, Refused) for event in parser.events)
        heads = [event for event in parser.events if isinstance(event, Head)]
        return heads, b"".join(event or b"|" for event in parser.events if isinstance(event, bytes))

    sent = UNUSUAL[name] * 2
    whole = parsed(sent)
    assert (len(whole[0]), whole[1]) == (2, (BODY + b"|") * 2)
    assert all(parsed(sent[:at], sent[at:]) == whole for at in range(len(sent)))


async def test_a_trailer_is_not_a_header():
    async with connected(authenticate=bearer("s3cret")) as stream:
        await stream.send(post(CHUNKED, body=chunks(b"Authorization: Bearer s3cret\r\n")) + post(LENGTH))
        assert [await status(stream), await status(stream)] == [401, 401]


async def test_a_whole_url_names_the_host():
    async with connected() as stream:
        await stream.send(post(LENGTH, start=b"POST http://foreign.example/acp HTTP/1.1"))
        assert await status(stream) == 403


@pytest.mark.parametrize("sent", [post(LENGTH, b"Connection: close"), post(LENGTH, start=b"POST /acp HTTP/1.0")])
async def test_a_socket_that_is_not_kept_alive_closes_after_one_answer(sent):
    async with connected(allow_unauthenticated=True) as stream:
        await stream.send(sent)
        head, body = (await rest(stream)).split(b"\r\n\r\n")
    assert b"connection: close" in head.lower()
    assert json.loads(body)["result"]
