"""The client of one connection, as an agent that speaks only v2 reaches it. The v1 adapter has a subclass for v1."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Protocol, get_args

import msgspec

from acpgen import v2
from acpgen._shared.update_writer import UpdateWriter
from acpgen._shared.values import version_of
from acpgen.rpc.errors import CapabilityError
from acpgen.rpc.handler import Caller, Route
from acpgen.rpc.method import Gate, Method, P, R, Request
from acpgen.rpc.selectors import plant

Meta = dict[str, Any] | None
Hook = Callable[[], Awaitable[object]]


class V2Agent(Protocol):
    """One connection's agent, in v2's types. It reaches the client through the `ClientLink` that it was made with."""

    def routes(self) -> Sequence[Route]:
        """The methods that it handles, `initialize` among them."""

    def prompt(self, params: v2.PromptRequest, then: Callable[[Hook], None]) -> Awaitable[v2.PromptResponse]:
        """Accept a prompt. It may pass the turn itself to `then`, to be run in the same task after the answer."""

    async def close(self) -> None:
        """Clean up after the connection has ended."""


class CommandResult(msgspec.Struct, frozen=True):
    """How a command ended."""

    output: str
    truncated: bool
    """Whether the start of the output was dropped, to stay within the limit."""
    exit_code: int | None
    signal: str | None


class ClientLink:
    version = 2

    def __init__(self, stubs: Caller[Any]) -> None:
        self.stubs: Any = stubs
        self.connection = stubs.connection
        self._writers: dict[str, UpdateWriter] = {}

    def writer(self, session_id: str, parent: UpdateWriter | None = None) -> UpdateWriter:
        """The writer of a session's live updates. It is kept until `forget`."""
        if (writer := self._writers.get(session_id)) is None:
            writer = parent.child(session_id) if parent else self.new_writer(session_id, live=True)
            self._writers[session_id] = writer
        return writer

    def new_writer(self, session_id: str, *, live: bool) -> UpdateWriter:
        return UpdateWriter(self.connection, session_id, live=live)

    def forget(self, session_id: str) -> None:
        self._writers.pop(session_id, None)

    def known_as(self, session_id: str) -> str:
        """The id to use in a session's requests. A client that knows no child sessions gets the parent's."""
        return session_id

    async def call(self, method: Request[P, R], params: P) -> R:
        """Send a request of v2."""
        return await self.connection.call(method, params)

    def offers(self, feature: str) -> bool:
        """Whether the client takes a `notice`, or offers `read_file`, `write_file` or `run`."""
        return feature == "notice"

    async def read_file(self, session_id: str, path: str, line: int | None, limit: int | None, meta: Meta) -> str:
        _only_in_v1("read_file")

    async def write_file(self, session_id: str, path: str, text: str, meta: Meta) -> None:
        _only_in_v1("write_file")

    async def run(
        self,
        session_id: str,
        call_id: str,
        command: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        output_limit: int,
        meta: Meta,
        keep: Callable[[str], None],
    ) -> CommandResult:
        """Run a command in the client's terminal, shown in a tool call. `keep` gets its output, also after a cancel."""
        _only_in_v1("run")


def _only_in_v1(feature: str) -> NoReturn:
    raise CapabilityError(
        f"ACP v2 clients offer no files or terminals: check turn.can({feature!r}) first, or give Agent(local=...)"
    )


def package_version(method: Method[Any]) -> int | None:
    """The protocol version of the generated package that a method is from. None for an extension."""
    return version_of(next(iter(get_args(method.params)), method.params)) if method.handler_name else None


def renamed(method: Method[Any], name: str, gates: Sequence[Gate], *, like: Method[Any] | None = None) -> Method[Any]:
    """A method with the same types under another name and other gates. `like` gives it another result."""
    if not isinstance(answered := like or method, Request):
        return type(method)(name, method.params, side=method.side, gates=gates, urgent=method.urgent)
    return Request(
        name, method.params, answered.result, side=method.side, gates=gates, result_gates=answered.result_gates
    )


FORK: Any = renamed(
    v2.methods.SESSION_RESUME,
    "session/fork",
    [Gate("capabilities/session/fork", grant="object"), *v2.methods.SESSION_RESUME.gates],
    like=v2.methods.SESSION_NEW,
)
"""The stable schema has no fork yet. It takes what a resume takes, and answers as a new session does."""


def with_capabilities(handshake: dict[str, Any], handled: Iterable[Method[Any]]) -> dict[str, Any]:
    """Add the capability of each method to the JSON of an `initialize` result, from the generated tables."""
    for gate in (gate for method in handled for gate in method.gates if gate.when is None and gate.grant):
        plant(handshake, gate.needs, True if gate.grant == "flag" else {})
    return handshake
