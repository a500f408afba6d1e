"""A peer that misbehaves, on every transport and in both roles, under the default limits."""

import select
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, repeat, takewhile

import pytest
from h2.connection import H2Connection

from acpgen.rpc import Limits
from tests.stress.processes import Growth, started
from tests.stress.wires import HttpClient, HttpServer, Ports, encode, meet
from tests.support import notification, request

pytestmark = pytest.mark.stress

FLOOD_MB = 40
SLOWEST_ANSWER = 5
"""Seconds. This catches a blocked event loop; how quick the answers really are is reported."""


def pour(wire, pieces, seconds):
    """Write until the time is up, or the subject stops reading or hangs up. Gives how many pieces went whole."""
    raw, sent, end = wire.out.raw, 0, time.monotonic() + seconds
    with suppress(ConnectionError):
        for piece in pieces:
            while piece:
                if time.monotonic() > end or not select.select([], [raw], [], 0.5)[1]:
                    return sent
                piece = piece[raw.send(piece, socket.MSG_DONTWAIT) :]
            sent += 1
    return sent


def requests(wire, method):
    for start in count(0, 100):
        yield b"".join(wire.frame(encode(request(method, id=id))) for id in range(start, start + 100))


def never_reads(wire, seconds):
    """It asks for endless output."""
    wire.send(request("_stress/talk"))
    time.sleep(0.5)


def floods_unread(wire, seconds):
    assert pour(wire, requests(wire, "_stress/ping"), seconds)


def floods_unanswering(wire, seconds):
    """Each handler calls back and waits, so the subject cannot pause its reading."""
    assert pour(wire, requests(wire, "_stress/ask"), seconds)


def floods_notifications(wire, seconds):
    assert pour(wire, repeat(wire.frame(encode(notification("_stress/note", {}))) * 100), seconds)


def floods_garbage(wire, seconds):
    assert pour(wire, repeat(wire.frame(b"x") * 100), seconds)


def floods_and_reads(wire, seconds):
    total = 500 if isinstance(wire, HttpClient | HttpServer) else 10_000
    data = b"".join(wire.frame(encode(request("_stress/ping", {"n": id}, id))) for id in range(total))
    with ThreadPoolExecutor() as threads:
        threads.submit(wire.out.write, data)
        answers = [wire.receive() for _ in range(total)]
    assert sorted((each["id"], each["result"]["n"]) for each in answers) == [(id, id) for id in range(total)]


def trickles(wire, seconds):
    params = {"text": "é" * 2000}
    for byte in wire.frame(encode(request("_stress/ping", params))):
        wire.out.write(bytes([byte]))
        time.sleep(0)
    assert wire.receive()["result"] == params


def trickles_for_ever(wire, seconds):
    """Each piece of the message is one byte, in a frame or chunk of its own."""
    start, piece = wire.unending(b"x")
    wire.out.write(start)
    assert pour(wire, repeat(piece * 1000, 1500), seconds)


def floods_keep_alives(wire, seconds):
    assert pour(wire, repeat(wire.keep_alive() * 1000, 1500), seconds)


def never_ends_a_line(wire, seconds):
    start, piece = wire.unending(b"x" * 65536)
    wire.out.write(start)
    assert pour(wire, repeat(piece, 4 * Limits().max_message_bytes // 65536), 30) > 200


MISDEEDS = [
    *(never_reads, floods_unread, floods_unanswering, floods_notifications, floods_garbage, floods_and_reads),
    *(floods_keep_alives, trickles, trickles_for_ever, never_ends_a_line),
]
LINKS = [(role, kind) for role in ("agent", "client") for kind in ("stdio", "stream", "memory", "ws", "http")]


def in_quick_run(backend, role="agent", kind="http", misdeed=floods_unanswering, reset=True):
    """Each link meets one misdeed, and each misdeed one link."""
    index = LINKS.index((role, kind))
    return reset and misdeed is MISDEEDS[index - 2] and backend == ["asyncio", "trio"][index % 2]


def slowest_answer(bystander, over):
    slowest, last = 0, False
    while not last:
        last, start = over.wait(0.01), time.monotonic()
        bystander.send(request("_stress/ping"))
        assert bystander.receive()["result"] == {}
        slowest = max(slowest, time.monotonic() - start)
    return slowest


def check(role, kind, backend, misbehave, most_mb, report):
    with closing(Ports()) as ports, started("subject", role, kind, backend, ports.port) as subject:
        bystander, wire = meet(ports, role, kind)
        growth, over = Growth(subject.pid), threading.Event()
        with ThreadPoolExecutor() as threads:
            watching = threads.submit(slowest_answer, bystander, over)
            try:
                misbehave(ports, wire)
            finally:
                over.set()
        grown, slowest = growth.peak(), watching.result()
    report(f"grew {grown:.1f} MB; a bystander waited at most {slowest * 1000:.0f} ms")
    assert grown < most_mb
    assert slowest < SLOWEST_ANSWER


@pytest.mark.parametrize("misdeed", MISDEEDS)
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize(("role", "kind"), LINKS)
def test_hostile(role, kind, backend, misdeed, sized, report):
    most_mb = FLOOD_MB + (Limits().max_message_bytes / 1e6 if misdeed is never_ends_a_line else 0)
    check(role, kind, backend, lambda _, wire: misdeed(wire, sized(3, 1.5)), most_mb, report)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("reset", [False, True], ids=["floods_unread", "floods_and_resets"])
def test_hostile_http2(backend, reset, sized, report):
    """One socket opens a stream for each request. Flow control is obeyed, or the server would just hang up."""

    def flood(ports, wire):
        out, state = ports.dial(wire.out.raw.getpeername()[1]), H2Connection()
        line = {":method": "POST", ":path": "/acp", ":scheme": "http", ":authority": "localhost"}
        headers, end = (
            [*(line | wire.id | {"content-type": "application/json"}).items()],
            time.monotonic() + sized(3, 1),
        )
        state.initiate_connection()
        for id in takewhile(lambda _: time.monotonic() < end, count(1, 2)):
            body = encode(request("_stress/ping", id=id))
            while state.outbound_flow_control_window < len(body) or state.open_outbound_streams >= 1000:
                if not select.select([out.raw], [], [], 0.5)[0] or not (data := out.raw.recv(65536)):
                    return
                state.receive_data(data)
            state.send_headers(id, headers)
            state.send_data(id, body, end_stream=True)
            if reset:
                state.reset_stream(id)
            out.write(state.data_to_send())

    check("agent", "http", backend, flood, FLOOD_MB, report)
