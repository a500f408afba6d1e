"""The library's logger. At INFO and above it carries no message content."""

import logging
import traceback
from contextvars import ContextVar

from acpgen.rpc.errors import ConnectionClosed, DecodeError, LimitError, UsageError, UserCodeError

log = logging.getLogger("acpgen")

failures: ContextVar[list[BaseException] | None] = ContextVar("acpgen_failures", default=None)
"""Where the test tools collect what `log_failure` is given, which otherwise reaches no caller."""


def log_failure(what: str, error: BaseException) -> None:
    """Log where user code failed. The exception's text can quote a message, so it is logged only at DEBUG."""
    if isinstance(error, UserCodeError) and error.__cause__ is not None:
        error = error.__cause__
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
    elif isinstance(error, UsageError | LimitError | DecodeError):
        log.error("%s raised %s: %s%s", what, type(error).__name__, error, frames)
    else:
        log.error("%s raised %s (the 'acpgen' logger shows its text at DEBUG)%s", what, type(error).__name__, frames)
    log.debug("%s failed", what, exc_info=error)
