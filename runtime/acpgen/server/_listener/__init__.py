"""The built-in server: HTTP/1.1, HTTP/2 and WebSocket on one port, on the sans-I/O libraries h11, h2 and websockets.

`_asyncio` and `_trio` accept sockets and wrap each as a `Wire`. `_server` gives it to `_http1`, which hands over to
`_http2` or `_websocket` if the client asks. `_site` passes their requests to the endpoint.
"""

from acpgen.server._listener._listen import Listener, listen

__all__ = ["Listener", "listen"]
