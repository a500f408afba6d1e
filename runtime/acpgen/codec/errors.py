"""The exceptions that the codec raises, and their bases. `acpgen.rpc.errors` adds the rest and draws the whole tree."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class AcpError(Exception):
    """The base of every exception that acpgen raises."""


class ProtocolError(AcpError):
    """The peer sent something that the protocol does not allow."""


class DecodeError(ProtocolError, ValueError):
    """A value does not fit its type. The text names the JSON path and never quotes the value."""

    def __init__(self, reason: str, path: Sequence[str | int] = ()) -> None:
        super().__init__(reason, path)
        self.reason = reason
        self.path = tuple(path)

    @property
    def json_path(self) -> str:
        """The path as text, such as `$.prompt[0].text`."""
        return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)

    def __str__(self) -> str:
        return f"{self.reason} at {self.json_path}"


class UsageError(AcpError):
    """The SDK was used in a way that cannot work."""


class EncodeError(UsageError):
    """An outgoing value cannot be written as JSON, or does not fit its type."""


class MissingExtraError(UsageError, ImportError):
    """A feature's optional dependencies are not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional feature, so that a missing package names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs acpgen's '{extra}' extra, which is not installed (no module named {error.name!r})"
        ) from None


class Omissions:
    """Lets a caller see, without parsing again, that decoding has left out no invalid value since it last looked."""

    latest: object = None
    """Replaced by a new object at each omission, in any message."""
