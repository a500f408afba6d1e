"""Our requests that wait for the peer's response."""

from copy import copy
from typing import Any

import msgspec

from acpgen.rpc import codec
from acpgen.rpc.backend import Future
from acpgen.rpc.envelope import Envelope, ErrorObject, Unreadable
from acpgen.rpc.errors import AcpError, DecodeError, ProtocolError, RemoteError


class Call(msgspec.Struct, eq=False):
    wakeup: Future
    inside: object = None
    """The notification whose handler made the call, or may be waiting for it. The call cannot wait for that handler."""
    outcome: Envelope | Unreadable | AcpError | None = None
    after: int = 0
    """How many notifications came before the outcome."""
    released: bool = False
    abandoned: bool = False

    def result(self, name: str) -> Any:
        """The undecoded result, or the exception that stands for its absence."""
        outcome = self.outcome
        if type(outcome) is Envelope:
            if outcome.result and not outcome.error:
                return outcome.result
            if outcome.result or not outcome.error:
                raise ProtocolError(f"the response to {name} must have exactly one of result and error")
            try:
                error = codec.decoder(ErrorObject)(outcome.error)
            except DecodeError as fault:
                raise ProtocolError(f"the error in the response to {name} is malformed: {fault}") from None
            raise RemoteError(error.code, error.message, error.data)
        if isinstance(outcome, Unreadable):
            raise ProtocolError(f"the response to {name} was refused: {outcome.reason}")
        assert isinstance(outcome, AcpError)
        raise copy(outcome) from outcome.__cause__
