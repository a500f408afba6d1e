"""Coverage-guided fuzzing: `python -m tests.stress.fuzz TARGET CORPUS [libFuzzer options]`.

A target raises when a property breaks. libFuzzer then saves the input and exits with an error.
"""

import asyncio
import json
import logging
import random
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["acpgen"], enable_loader_override=False):
    from acpgen.codec import _foreign, _tolerant  # noqa: F401 (They are otherwise imported later, uninstrumented.)
    from acpgen.rpc import DecodeError, codec, envelope
    from acpgen.rpc.framing import LineReader
    from acpgen.rpc.log import failures
    from acpgen.transports.http_wire import peek

from tests.codegen.samples import PACKAGES, schema_of
from tests.support import INFO, NEW_SESSION, Plain, PlainV2, chunk, notification, raw_client, request, response

ODDITIES = [None, True, False, 0, -1, 1.0, 0.5, 2**31, 2**63, 2**64, 10**400, 1e308, "", "\ud800", "_x", [], {}, [[]]]


def pieces(data, seed):
    cuts = sorted(random.Random(seed).choices(range(len(data) + 1), k=seed % 16))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


def framing(data):
    """However the bytes are cut, lines are those of a plain split."""
    limit, seed, data = 1 + 8 * sum(data[:1]), sum(data[1:2]), data[2:]
    got = []
    reader = LineReader(limit, got.append, lambda head, tail: got.append((head, tail)))
    for piece in pieces(data, seed):
        reader.feed(piece)
    reader.end_line()
    for line, given in zip(filter(None, data.split(b"\n")), got, strict=True):
        assert given == (line if len(line) <= limit else (line[: len(given[0])], line[-len(given[1]) :]))
        if len(line) > limit:
            envelope.refuse(*given, "too long")


async def converse(lines):
    failures.set(failed := [])
    owed = []
    for line in lines:
        peek(line)
        match envelope.read(line):
            case envelope.Unreadable(kind="request", id=id):
                owed.append(id)
            case envelope.Envelope(method=str(), id=int() | str() | None as id):
                owed.append(id)
    async with raw_client(Plain, PlainV2, version=None) as peer:
        await peer.send(*lines)
        answered = [reply["id"] for reply in await peer.until_probe()]
    assert sorted(answered, key=repr) == sorted(owed, key=repr)
    assert not failed


def connection(data):
    """A live agent answers each request or refused line once, logs no failure, and still serves afterwards."""
    if b"probe" not in data:
        LOOP.run_until_complete(converse(data.split(b"\n")))


def reading(read, *args):
    try:
        return codec.encode(read(*args))
    except DecodeError as error:
        assert str(error)
        return None


def decoder(data):
    """Only DecodeError comes out, every decoder reads alike, and what was read can be written and read again."""
    label, _, text = data.partition(b"\n")
    if (types := TYPES.get(label)) is None:
        return
    struct, model = types
    written = reading(codec.decode, text, struct)
    valid = reading(codec.check, text, struct) is not None
    assert written is not None or not valid
    try:
        value = codec.decode(text, Any)
        json.loads(text, object_pairs_hook=refuse_repeats)
    except (ValueError, RecursionError):
        return  # msgspec does not look inside a member that it skips, and checks both of a repeated pair.
    others = [reading(codec.from_wire, value, struct), reading(codec.decode, text, model)]
    if valid:
        others.append(reading(codec.decode, written, struct))
    for other in others:
        assert (other and json.loads(other)) == (written and json.loads(written)), (written, others)


def refuse_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutate(data, max_size, seed):
    """Most changes keep the JSON whole, or few inputs would get past the parser."""
    rng, lines = random.Random(seed), data.split(b"\n")
    index = len(lines) - 1 if TYPES else rng.randrange(len(lines))
    with suppress(ValueError, RecursionError, IndexError):
        if rng.random() < 0.7:
            found = [*places(value := json.loads(lines[index]))]
            (parent, key), (donor, name) = rng.choice(found), rng.choice(found)
            graft = json.loads(json.dumps(rng.choice([donor[name], rng.choice(ODDITIES), rng.choice(WORDS)])))
            match rng.randrange(4):
                case 0:
                    del parent[key]
                case 1 if isinstance(parent, dict):
                    parent[rng.choice(WORDS)] = graft
                case _:
                    parent[key] = graft
            lines[index] = json.dumps(value).encode()
            return b"\n".join(lines)[:max_size]
    if TYPES:
        return b"\n".join([*lines[:-1], atheris.Mutate(lines[-1] or b" ", max_size - 100)])[:max_size]
    return atheris.Mutate(data or b" ", max_size)


def conversations():
    for version in (0, 1, 2, 3):
        hello = {
            "protocolVersion": version,
            "info": INFO,
            "capabilities": {"auth": {"terminal": {}}, "elicitation": {}},
        }
        server = {"type": "http", "name": "n", "url": "u", "headers": []}
        messages = [
            request("initialize", hello, 0),
            request("session/new", NEW_SESSION | {"mcpServers": [server]}, "a"),
            notification("$/cancel_request", {"requestId": "a"}),
            notification("session/cancel", {"sessionId": "s"}),
            response(0, {}),
            chunk("\ud83d"),
        ]
        yield "\n".join(map(json.dumps, messages)).encode()


def streams():
    return (b"\x08\x0f" + each for each in conversations())


def samples():
    for package in PACKAGES:
        schema = schema_of(package)
        for name in schema.alone():
            if "x-method" in schema.defs[name] or name == "SessionUpdate":
                label = f"{package} {name}".encode()
                TYPES[label] = schema.type(name), schema.type(name, ".pydantic")
                yield from (label + b"\n" + json.dumps(value).encode() for value, _ in schema.samples(name, 1))


TYPES, WORDS, LOOP = {}, [], asyncio.new_event_loop()

if __name__ == "__main__":
    target, seeds = {
        "framing": (framing, streams),
        "connection": (connection, conversations),
        "decoder": (decoder, samples),
    }[sys.argv.pop(1)]
    logging.disable()
    words = set()
    for number, seed in enumerate(seeds()):
        Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
        words.update(seed.decode(errors="replace").split('"')[1::2])
    WORDS += sorted(words)
    atheris.Setup(sys.argv, target, **({} if target is framing else {"custom_mutator": mutate}))
    atheris.Fuzz()
