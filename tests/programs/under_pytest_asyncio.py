"""A user's tests. pytest-asyncio sets a fixture up in one task, and tears it down in another."""

from tests.programs import ways_in

# isort: split
import pytest
import pytest_asyncio


@pytest_asyncio.fixture
async def agent():
    async with ways_in.connect_to_child() as agent:
        yield agent


@pytest.mark.asyncio
async def test_with_a_fixture(agent):
    await ways_in.converse(agent)


@pytest.mark.asyncio
async def test_every_way():
    await ways_in.use_all()
