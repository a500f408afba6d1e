"""Trying again after a cut, for a limited time."""

import math

import anyio

from acpgen.rpc.errors import ConnectionClosed
from acpgen.rpc.limits import Limits
from acpgen.transports._remote.target import LinkError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0

_REFUSED_SHARE = 0.25
"""An address where nothing listens gets this share of the time: enough for a proxy to restart."""


class Retry:
    """The tries of one stream or POST. The first after a failure is made at once, and later ones ever more slowly."""

    def __init__(self, limits: Limits) -> None:
        self._patience = limits.resume_timeout
        self._failure: ConnectionClosed | None = None
        self.reset()

    def reset(self) -> None:
        self.deadline = math.inf
        """When to give up, on anyio's clock. A try should not outlast it."""
        self._pause = 0.0

    async def wait(self, failure: ConnectionClosed | None) -> None:
        """Wait until the next try is due, or raise if there is no time for one. None stands for a try that hung."""
        self._failure = failure or self._failure
        now = anyio.current_time()
        self.deadline = min(self.deadline, now + self._patience)
        refused = isinstance(failure, LinkError) and failure.refused
        if now + self._pause >= self.deadline - (1 - _REFUSED_SHARE) * self._patience * refused:
            raise ConnectionClosed(f"{self._failure}; trying again did not help (Limits.resume_timeout)") from failure
        await anyio.sleep(self._pause)
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE, self._patience / 10)
