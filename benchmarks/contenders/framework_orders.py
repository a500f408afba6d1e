"""The orders for a framework's agent. A prompt is a number: the model calls one tool, then says that many chunks."""

import json
import sys
from time import perf_counter

CHUNKS_IN_A_TURN = 50
TURNS_IN_A_SESSION = 5


async def follow(new_session):
    """`await new_session()` gives a function that plays a turn, and returns its text and how many calls completed."""
    for order in map(json.loads, sys.stdin):
        count = order["count"]
        turns, chunks = (count, CHUNKS_IN_A_TURN) if order["kind"] == "turns" else (1, count)
        seconds = whole = 0
        for number in range(turns):
            if number % TURNS_IN_A_SESSION == 0:
                play = await new_session()
            start = perf_counter()
            text, calls = await play(str(chunks))
            seconds += perf_counter() - start
            whole += (text.count("token"), calls) == (chunks, 1)
        print(seconds, count if whole == turns else 0, flush=True)
