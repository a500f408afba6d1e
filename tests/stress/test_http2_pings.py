"""A peer that fills the socket with HTTP/2 pings, which takes some seconds."""

import pytest
from hyperframe.frame import PingFrame, SettingsFrame

from acpgen.server import Endpoint, listen
from tests.remote.support import flood
from tests.support import Plain

pytestmark = [pytest.mark.stress, pytest.mark.anyio]


def in_quick_run(**params):
    return False


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_http2_pings_that_are_never_read_do_not_pile_up(anyio_backend):
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + SettingsFrame().serialize()
    async with listen(Endpoint(Plain)) as listener:
        assert await flood(listener.port, preface, PingFrame().serialize(), patience=10) == "stopped reading"
