"""Keeps credentials out of the logs of the HTTP libraries.

They log whole URLs, header values, cookies and proxy passwords. A filter drops the records that they make while they
work for acpgen. What they log for the rest of the program is left alone.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOGGERS = (
    "hpack.hpack",
    "hpack.table",
    "httpcore2.connection",
    "httpcore2.http11",
    "httpcore2.http2",
    "httpcore2.proxy",
    "httpcore2.socks",
    "httpx2",
)

_hidden = ContextVar("acpgen_library_logs_hidden", default=False)

for _name in _LOGGERS:
    logging.getLogger(_name).addFilter(lambda record: not _hidden.get())


@contextmanager
def library_logs_hidden() -> Iterator[None]:
    """Drop what the HTTP libraries log in this task until the block ends."""
    mark = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(mark)
