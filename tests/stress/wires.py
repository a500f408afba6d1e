"""The far end of each transport on bare blocking sockets, so that it can misbehave in ways that no library allows."""

import base64
import hashlib
import json
import queue
import re
import socket
import struct
import threading
from collections import deque
from contextlib import suppress

from tests.support import request, response

HELLO = request("initialize", {"protocolVersion": 1}, "hello")
WELCOME = {"protocolVersion": 1}
PATIENCE = 60
UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": 13,
    "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode(),
}


def encode(message):
    return json.dumps(message, separators=(",", ":")).encode()


def http_head(first, headers):
    return "\r\n".join([first, *(f"{name}: {value}" for name, value in headers.items()), "\r\n"]).encode()


def http_request(method, headers, body=b""):
    length = {"Content-Length": len(body), "Content-Type": "application/json"} if body else {}
    return http_head(f"{method} /acp HTTP/1.1", {"Host": "localhost", **headers, **length}) + body


def header(head, name):
    found = re.search(rf"(?i)\n{name}: *([^\r]*)", head.decode())
    return found and found[1]


def http_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def ws_frame(data, first=0x81, mask=0x80):
    """A client must mask, but may do so with zeros."""
    size = len(data)
    if size < 126:
        head = struct.pack("!BB", first, mask | size)
    else:
        head = (
            struct.pack("!BBH", first, mask | 126, size)
            if size < 65536
            else struct.pack("!BBQ", first, mask | 127, size)
        )
    return head + bytes(4 if mask else 0) + data


def in_background(work, *args):
    """Run until the work's socket closes."""

    def run():
        with suppress(OSError, EOFError):
            work(*args)

    threading.Thread(target=run, daemon=True).start()


class Socket:
    def __init__(self, raw):
        raw.settimeout(PATIENCE)
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.raw, self.write, self._file = raw, raw.sendall, raw.makefile("rb")

    def read(self, size):
        if len(data := self._file.read(size)) < size:
            raise EOFError
        return data

    def line(self):
        if not (line := self._file.readline()):
            raise EOFError
        return line

    def http_message(self):
        head = b"".join(iter(self.line, b"\r\n"))
        return head, self.read(int(header(head, "content-length") or 0))

    def close(self):
        with suppress(OSError):
            self.raw.shutdown(socket.SHUT_RDWR)
        self.raw.close()


class Ports:
    """The test's listening socket, and every other socket that it has."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(PATIENCE)
        self.port = self._listener.getsockname()[1]
        self._sockets = []

    def _keep(self, raw):
        self._sockets.append(kept := Socket(raw))
        return kept

    def accept(self):
        return self._keep(self._listener.accept()[0])

    def dial(self, port):
        return self._keep(socket.create_connection(("127.0.0.1", port)))

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for each in self._sockets:
            each.close()


class Lines:
    """One message a line. Every wire writes to `out`, and reads nothing unless `receive` is called."""

    def __init__(self, out):
        self.out = out

    def frame(self, data):
        return data + b"\n"

    def unending(self, piece):
        """The start of a message that never ends, and the bytes that carry one more piece of it."""
        return b"", piece

    def keep_alive(self):
        """Bytes that are valid and carry no message."""
        return b"\r\n"

    def read(self):
        return self.out.line()

    def send(self, message):
        self.out.write(self.frame(encode(message)))

    def receive(self):
        return json.loads(self.read())

    def shake_hands(self, role):
        """`role` is the other end's."""
        if role == "agent":
            self.send(HELLO)
            assert "result" in self.receive()
        else:
            self.send(response(self.receive()["id"], WELCOME))
            self.receive()
        return self


class WebSocket(Lines):
    def shake_hands(self, role):
        self._mask = 0x80 if role == "agent" else 0
        if role == "agent":
            self.out.write(http_request("GET", UPGRADE))
        head, _ = self.out.http_message()
        if role == "client":
            key = header(head, "sec-websocket-key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            proof = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
            self.out.write(http_head("HTTP/1.1 101 Switching Protocols", UPGRADE | {"Sec-WebSocket-Accept": proof}))
        return super().shake_hands(role)

    def frame(self, data):
        return ws_frame(data, mask=self._mask)

    def unending(self, piece):
        return ws_frame(b"{", 0x01, self._mask), ws_frame(piece, 0x00, self._mask)

    def keep_alive(self):
        return ws_frame(bytes(125), 0x89, self._mask)

    def read(self):
        while True:
            first, second = self.out.read(2)
            if (size := second & 0x7F) > 125:
                size = int.from_bytes(self.out.read(2 if size == 126 else 8))
            mask, data = self.out.read(4 if second & 0x80 else 0), self.out.read(size)
            if first == 0x81:
                key = int.from_bytes((mask * (size // 4 + 1))[:size])
                return (int.from_bytes(data) ^ key).to_bytes(size)


class HttpClient(Lines):
    """Pipelines its POSTs on one socket."""

    def __init__(self, out, events):
        self.out, self._events, self._ready = out, events, []

    def shake_hands(self, role):
        self.out.write(http_request("POST", {}, encode(HELLO)))
        self.id = {"acp-connection-id": header(self.out.http_message()[0], "acp-connection-id")}
        self._events.write(http_request("GET", self.id | {"Accept": "text/event-stream"}))
        self._events.http_message()
        in_background(deque, iter(self.out.http_message, None), 0)
        return self

    def frame(self, data):
        return http_request("POST", self.id, data)

    def unending(self, piece):
        headers = self.id | {"Content-Type": "application/json", "Transfer-Encoding": "chunked"}
        return http_request("POST", headers), http_chunk(piece)

    def keep_alive(self):
        return http_request("OPTIONS", {})

    def read(self):
        while not self._ready:
            data = self._events.read(int(self._events.line(), 16) + 2)
            self._ready = re.findall(rb"(?m)^data: (.*)", data)[::-1]
        return self._ready.pop()


class HttpServer(Lines):
    """Answers a POST only once `receive` has taken its message."""

    def __init__(self, ports):
        self._ports, self._posts, self._streams = ports, queue.Queue(), queue.Queue()

    def _accept(self):
        while True:
            in_background(self._serve, self._ports.accept())

    def _serve(self, client):
        while True:
            head, body = client.http_message()
            (self._streams if head.startswith(b"GET") else self._posts).put((client, body))

    def shake_hands(self, role):
        in_background(self._accept)
        client, body = self._posts.get(timeout=PATIENCE)
        body = encode(response(json.loads(body)["id"], WELCOME))
        client.write(http_head("HTTP/1.1 200 OK", {"Acp-Connection-Id": "c", "Content-Length": len(body)}) + body)
        self.out, _ = self._streams.get(timeout=PATIENCE)
        self.out.write(http_head("HTTP/1.1 200 OK", {"Content-Type": "text/event-stream"}))
        self.receive()
        return self

    def frame(self, data):
        return b"data: %b\n\n" % data

    def unending(self, piece):
        return b"data: ", piece

    def read(self):
        client, body = self._posts.get(timeout=PATIENCE)
        client.write(http_head("HTTP/1.1 202 Accepted", {"Content-Length": 0}))
        return body


def meet(ports, role, kind):
    """The wires of a bystander and of the peer under test, to a subject that was given `ports.port`."""
    bystander = Lines(ports.accept())
    if kind not in ("ws", "http"):
        wire = Lines(ports.accept())
    elif role == "client":
        wire = WebSocket(ports.accept()) if kind == "ws" else HttpServer(ports)
    else:
        port = int(ports.accept().line())
        bystander, wire = [
            WebSocket(ports.dial(port)) if kind == "ws" else HttpClient(ports.dial(port), ports.dial(port))
            for _ in range(2)
        ]
    return bystander.shake_hands("agent"), wire.shake_hands(role)
