"""psycopg withdraws a statement from the server when it is cancelled, and has to await to do so."""

import asyncio

import psycopg
import pytest

from acpgen.agent import Agent
from acpgen.client import connect

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("version", [1, 2])
def test_a_cancelled_insert_does_not_commit(database, version):
    agent, table = Agent("writer"), f"cancelled_in_v{version}"

    @agent.prompt
    async def insert(turn):
        async with await psycopg.AsyncConnection.connect(database, autocommit=True) as connection:
            await connection.execute(f"INSERT INTO {table} SELECT 1 FROM pg_advisory_xact_lock(1)")

    async def main():
        async with (
            await psycopg.AsyncConnection.connect(database, autocommit=True) as admin,
            connect(agent, protocol=version) as client,
        ):

            async def count(rows):
                return (await (await admin.execute(f"SELECT count(*) FROM {rows}")).fetchone())[0]

            await admin.execute(f"CREATE TABLE {table} (n int)")
            await admin.execute("SELECT pg_advisory_lock(1)")
            session = await client.new_session()
            turn = asyncio.create_task(session.prompt("Insert"))
            while not await count("pg_locks WHERE locktype = 'advisory' AND NOT granted"):
                await asyncio.sleep(0.01)
            await session.cancel()
            assert (await turn).stop_reason == "cancelled"
            await admin.execute("SELECT pg_advisory_unlock(1)")
            await admin.execute("SELECT pg_advisory_xact_lock(1)")  # An INSERT that still waits goes first.
            assert await count(table) == 0

    asyncio.run(asyncio.wait_for(main(), 60))
