"""The library's logger. Message content appears only at DEBUG, and credentials are masked at every level."""

import logging
import os
import traceback
from contextvars import ContextVar
from itertools import count

from acpgen.rpc.errors import ConnectionClosed, DecodeError, LimitError, UsageError, UserCodeError, printable

log = logging.getLogger("acpgen")
_messages = log.getChild("messages")

failures: ContextVar[list[BaseException] | None] = ContextVar("acpgen_failures", default=None)
"""Where the test tools collect what `log_failure` is given, which otherwise reaches no caller."""

whole_tracebacks: ContextVar[bool] = ContextVar("acpgen_whole_tracebacks", default=False)
"""Whether an exception's text is logged at ERROR. That suits a program with one user, but not a server."""


def log_from_environment() -> None:
    """Set the logger's level from `ACPGEN_LOG`, and send it to standard error unless it has a handler already."""
    if not (name := os.environ.get("ACPGEN_LOG", "").strip()):
        return
    if (level := logging.getLevelNamesMapping().get(name.upper())) is None:
        log.warning("ACPGEN_LOG must be debug, info, warning or error, not %r", name)
        return
    log.setLevel(level)
    if not log.hasHandlers():
        log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))


class TrafficLog:
    """Logs the messages of one connection at DEBUG."""

    __slots__ = ("_number", "enabled")
    _numbers = count(1)

    def __init__(self) -> None:
        self._number = next(self._numbers)
        self.refresh()

    def refresh(self) -> bool:
        """Look at the logger's level again. That is done for each request, as it is too slow for each notification."""
        self.enabled = _messages.isEnabledFor(logging.DEBUG)
        return self.enabled

    def log(self, direction: str, message: bytes) -> None:
        from acpgen.rpc.masking import masked_message  # Its patterns take too long to compile for every start-up.

        _messages.debug("connection %d %s %s", self._number, direction, masked_message(message))


def log_failure(what: str, error: BaseException) -> None:
    """Log where user code failed. The exception's text can quote a message, so a server logs it only at DEBUG."""
    if isinstance(error, UserCodeError) and error.__cause__ is not None:
        error = error.__cause__
    whole = error
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if (collected := failures.get()) is not None:
        collected.append(error)
    frames = "".join(
        f'\n  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in traceback.walk_tb(error.__traceback__)
    )
    if isinstance(error, ConnectionClosed):
        log.info("%s stopped because a connection has closed", what)
    elif whole_tracebacks.get():
        log.error("%s raised %s\n%s", what, type(error).__name__, _masked_traceback(whole))
        return
    elif isinstance(error, UsageError | LimitError | DecodeError):
        log.error("%s raised %s: %s%s", what, type(error).__name__, error, frames)
    else:
        log.error("%s raised %s (the 'acpgen' logger shows its text at DEBUG)%s", what, type(error).__name__, frames)
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s failed\n%s", what, _masked_traceback(whole))


def _masked_traceback(error: BaseException) -> str:
    from acpgen.rpc.masking import masked_text

    return printable(masked_text("".join(traceback.format_exception(error)).rstrip()))
