"""What a proxy reads from `initialize`: which version's messages will follow."""

from collections.abc import Sequence
from typing import Any

from acpgen.rpc import codec
from acpgen.rpc.errors import Code, RpcError

VERSION = "protocolVersion"


def members_of(raw: Any) -> dict[str, Any]:
    members: dict[str, Any] = codec.decode(raw, dict[str, Any])
    return members


def version_in(half: dict[str, Any]) -> int:
    """The version that one half of the handshake is written in. Some v1 peers give a higher number, or none."""
    number = half.get(VERSION)
    if not isinstance(number, int | float) or number < 2 or not isinstance(half.get("info"), dict):
        return 1
    return int(number)


def unsupported(version: object, spoken: Sequence[int], who: str) -> RpcError:
    text = f"Unsupported protocol version: the {who} speaks {version}, and this proxy {' and '.join(map(str, spoken))}"
    return RpcError(Code.UNSUPPORTED_VERSION, text, {"requested": version, "supported": list(spoken)})


def held_request(raw: bytes, spoken: Sequence[int]) -> bytes:
    """The client's params, asking for no version above those that the hooks can read."""
    half = members_of(raw)
    if type(number := half.get(VERSION)) is not int:
        raise RpcError(Code.INVALID_PARAMS, f"Invalid params: {VERSION} must be an integer")
    if version_in(half) < min(spoken):
        raise unsupported(version_in(half), spoken, "client")
    # A client that raises the number but writes v1's members would read a v2 answer in its own way.
    highest = min(max(spoken), version_in(half))
    return raw if number <= highest else codec.encode(half | {VERSION: highest})


def agreed_version(raw: bytes, asked: int, spoken: Sequence[int]) -> int:
    half = members_of(raw)
    number, version = half.get(VERSION), version_in(half)
    if version not in spoken or version > asked or (isinstance(number, int | float) and number > asked):
        raise unsupported(number if version in spoken else version, [each for each in spoken if each <= asked], "agent")
    return version
