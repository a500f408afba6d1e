"""Reading a stream of server-sent events (HTTP-3)."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence

import httpx2

from acpgen.rpc.errors import LimitError
from acpgen.transports.http_wire import EVENT_STREAM

_FIELD = len("data: ")


async def read_events(
    chunks: AsyncIterable[bytes], max_bytes: int, take: Callable[[Sequence[bytes]], Awaitable[None]]
) -> bool:
    """Give `take` the data of the events in each chunk. True if the stream ended by saying that its server is stopping.

    Raises:
        LimitError: An event is too large.
    """
    events: list[bytes] = []
    chunk = b""

    async def paced() -> AsyncIterator[bytes]:
        # Every wait is in here, the innermost generator, so that a cancellation unwinds all those around it.
        nonlocal events, chunk
        async for chunk in chunks:
            yield chunk
            batch, events = events, []
            await take(batch)

    # The format is UTF-8 whatever the server declares, and may start with a byte order mark.
    headers = {"content-type": f"{EVENT_STREAM}; charset=utf-8-sig"}
    response = httpx2.Response(200, headers=headers, content=paced(), request=httpx2.Request("GET", "/"))
    try:
        async for event in httpx2.EventSource(response, max_bytes + _FIELD):
            if event.data:
                events.append(event.data.encode())
    except httpx2.SSEError:
        raise LimitError(f"an event is over Limits.max_message_bytes ({max_bytes})") from None
    finally:
        if events:
            await take(events)
    return chunk.endswith(b": shutting down\n\n")
