"""Reading the last output of a process whose pipe something else still holds open."""

import os
import time

import anyio
import pytest

from acpgen.rpc.framing import LineReader
from acpgen.transports import descriptors


@pytest.mark.anyio
@pytest.mark.parametrize("polled", [descriptors.CAN_POLL, False], ids=["default", "threads"])
async def test_nothing_is_lost_when_the_loop_is_too_busy_to_finish_in_time(polled, monkeypatch):
    monkeypatch.setattr(descriptors, "CAN_POLL", polled)
    source, sink = os.pipe()
    pipe, heard = descriptors.Descriptor(source), []

    def hear(line):
        heard.append(line)
        if line == b"first":
            os.write(sink, b"last\n")
            pipe.finish()
            time.sleep(0.3)  # Longer than `finish` allows.

    os.write(sink, b"first\n")
    try:
        with anyio.fail_after(30):
            assert await pipe.read_lines(LineReader(100, hear, None)) is False
    finally:
        os.close(sink)
        pipe.close()
    assert heard == [b"first", b"last"]
