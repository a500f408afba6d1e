"""Bounds that the WebSocket libraries lack on asyncio, for both ends."""

from contextlib import suppress
from typing import Any

MAX_UNREAD_PONGS = 1000
"""Pongs are written without waiting, so a peer that pings and never reads would fill memory with them."""


def read_less_at_once(transport: Any) -> None:
    """Parsing asyncio's usual 256 KiB of tiny frames would hold up every other connection for most of a second."""
    with suppress(AttributeError):  # uvloop has no such setting.
        transport.max_size = 1 << 16
