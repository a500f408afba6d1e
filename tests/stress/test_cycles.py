"""Opening and closing, over and over, must leave nothing behind."""

import time
from pathlib import Path

import anyio
import pytest

from acpgen import v1
from acpgen.rpc import serve
from acpgen.transports import spawn
from tests.stress.links import KINDS, heap, held, linked, settled
from tests.stress.processes import ROOT, command
from tests.support import Plain

pytestmark = [pytest.mark.stress, pytest.mark.anyio, pytest.mark.timeout(600)]

SLACK_BLOCKS, SLACK_MB = 3000, 8
"""Caches and the allocator's free lists move by about this much. One object leaked in each of 10,000 cycles is more."""


async def use(transport):
    async with v1.connect(transport) as agent:
        await agent.initialize(protocol_version=1)
        assert (await agent.session_new(cwd="/", mcp_servers=[])).session_id == "s"


async def check_cycles(cycle, count, at_once, report):
    async def repeat(times):
        async def worker():
            for _ in range(times // at_once):
                await cycle()

        async with anyio.create_task_group() as tasks:
            for _ in range(at_once):
                tasks.start_soon(worker)

    await anyio.wait_all_tasks_blocked()
    baseline = held()
    await repeat(min(200, count // 5))
    await settled(baseline)
    (blocks, resident), start = heap(), time.monotonic()
    await repeat(count)
    seconds = time.monotonic() - start
    assert await settled(baseline) == baseline
    blocks, resident = (after - before for after, before in zip(heap(), (blocks, resident), strict=True))
    report(f"{count:,} cycles in {seconds:.1f} s left {blocks:+} allocations and {resident:+.1f} MB")
    assert blocks < SLACK_BLOCKS
    assert resident < SLACK_MB


@pytest.mark.parametrize("kind", KINDS)
async def test_connect_and_close(kind, anyio_backend, sized, report):
    async with linked(kind, Plain, lambda transport: serve(transport, Plain)) as (dial, _):

        async def cycle():
            await use(await dial())

        await check_cycles(cycle, sized(10_000 if anyio_backend == "asyncio" else 1000, 100), 4, report)


async def test_spawn_and_close(anyio_backend, sized, report):
    async def cycle():
        child = spawn(*command("plain"), cwd=ROOT)
        await use(child)
        assert child.exit_code == 0
        assert not Path(f"/proc/{child.pid}").exists()

    await check_cycles(cycle, sized(500 if anyio_backend == "asyncio" else 50, 10), 2, report)
