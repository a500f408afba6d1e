"""Which hooks apply to a message, and how its params or result are shown to each of them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from acpgen import v1, v2
from acpgen._shared.client_link import package_version
from acpgen.conversions import adopt
from acpgen.proxy._reading import as_seen
from acpgen.proxy._versions import Convert, Translation, carry, translations
from acpgen.rpc import codec
from acpgen.rpc.errors import DecodeError, EncodeError
from acpgen.rpc.log import log
from acpgen.rpc.method import Method, Request

Sender = Literal["client", "agent"]
VERSIONS = (1, 2)
_STABLE = {
    version: {method.name: method for method in package.methods.BINDINGS.methods}
    for version, package in zip(VERSIONS, (v1, v2), strict=True)
}
_encode = codec.ENCODER.encode


class Hook(NamedTuple):
    method: Method[Any]
    function: Callable[[Any], object]
    on_result: bool
    sender: Sender | None
    this_version_only: bool

    @property
    def needs_v1(self) -> bool:
        """Whether v2 says the same in a way that this hook's types cannot show."""
        name = self.method.name
        if self.this_version_only or package_version(self.method) != 1 or name not in _STABLE[1]:
            return False
        return name == "session/update" or (name == "session/prompt" and self.on_result) or not translations(1, name)

    def watches(self, sender: Sender) -> bool:
        """Whether it applies to calls from this sender."""
        return self.method.side != sender and self.sender in (None, sender)


class Payload:
    """Decodes the params or the result of a message for one hook, and writes what the hook leaves back into JSON."""

    def __init__(self, method: Method[Any], translation: Translation | None, *, result: bool) -> None:
        self._method = on_wire = translation.method if translation else method
        self._hint, self._decode = _typing(on_wire, result)
        self._own_hint, self._decode_own = _typing(method, result)
        self._show: Convert | None = None
        if translation is not None:
            show, self._restore = translation[3:] if result else translation[1:3]
            self._stable_hint, _ = _typing(_STABLE[package_version(method) or 0][method.name], result)
            is_stable = self._stable_hint is self._own_hint
            self._show = show if is_stable else lambda value: self._decode_own(codec.encode(show(value)))

    def read(self, raw: bytes) -> tuple[bytes, Any, bytes]:
        """The JSON to go on with, the value for the hook, and that value's JSON, by which a change will show."""
        value = self._decode(raw)
        encoded = _encode(value)
        if encoded != raw:
            raw = as_seen(raw, value, encoded, self._method.name)
        if self._show is None:
            return raw, value, encoded
        value = self._show(value)
        return raw, value, _encode(value)

    def write(self, raw: bytes, before: bytes, value: Any) -> bytes:
        """`raw`, with the changes that the hook has made to the value whose JSON was `before`."""
        if (after := codec.encode(value)) == before:
            return raw
        changed = self._valid(after)
        if self._show is not None:
            old, new = (self._restore(adopt(each, self._stable_hint)) for each in (self._decode_own(before), changed))
            if old == new:
                log.warning("a hook changed a part of %s that this version lacks", self._method.name)
            changed = carry(self._decode(raw), old, new)
        elif type(value) is type(changed) or isinstance(value, dict):
            changed = value
        return codec.rewrite(raw, changed, self._hint)

    def encode(self, value: Any) -> bytes:
        """A value that a hook has made, as the connection's JSON."""
        self._valid(encoded := codec.encode(value))
        return encoded if self._show is None else codec.encode(self._restore(adopt(value, self._stable_hint)))

    def _valid(self, encoded: bytes) -> Any:
        try:
            return self._decode_own(encoded)
        except DecodeError as error:
            raise EncodeError(f"a hook made an invalid {self._method.name} message: {error}") from None


def _typing(method: Any, result: bool) -> tuple[Any, Callable[[bytes], Any]]:
    return (method.result, method.decode_result) if result else (method.params, method.decode_params)


class Form(NamedTuple):
    """A method as it goes over a connection of one version."""

    name: str
    params: Payload
    result: Payload | None
    """None for a notification."""


@cache
def forms(method: Method[Any], version: int | None) -> list[Form]:
    """The messages that stand for a method in a version. The first is the one to send."""
    own = package_version(method)
    found: Sequence[Translation | None] = translations(own, method.name) if own and own != version else []
    if all(each and each.method.name != method.name for each in found):
        found = [*found, None]  # A peer may well take the other version's name.
    return [
        Form(
            each.method.name if each else method.name,
            Payload(method, each, result=False),
            Payload(method, each, result=True) if isinstance(method, Request) else None,
        )
        for each in found
    ]


Chain = Sequence[tuple[Hook, Form]]


def chains(hooks: Iterable[Hook], sender: Sender, version: int) -> dict[str, Chain]:
    """By wire name, the hooks on one sender's calls and on their results, in the order of their declaration."""
    table: dict[str, list[tuple[Hook, Form]]] = {}
    for hook in hooks:
        own = package_version(hook.method) or version
        if hook.watches(sender):
            for form in forms(hook.method, own if hook.this_version_only else version):
                if own == version or not hook.this_version_only or form.name not in _STABLE[version]:
                    table.setdefault(form.name, []).append((hook, form))
            if own == version and not hook.this_version_only:
                for form in forms(hook.method, 3 - own):  # A peer of both versions may take the other's names.
                    if form.name not in _STABLE[own] and form.name != hook.method.name:
                        table.setdefault(form.name, []).append((hook, form))
    return {name: _once_each(chain, version) for name, chain in table.items()}


def _once_each(chain: Chain, version: int) -> Chain:
    """A function that is declared for both versions of a method runs once, with the connection's own types."""
    native = [(hook.function, hook.on_result) for hook, _ in chain if package_version(hook.method) == version]
    return [
        (hook, form)
        for hook, form in chain
        if package_version(hook.method) in (None, version) or (hook.function, hook.on_result) not in native
    ]
