"""Paths through wire JSON, in which generated tables state facts. `Gate` gives the syntax."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from acpgen.rpc import codec


def select(selector: str, root: Any, variables: Mapping[str, Any] | None = None) -> list[Any]:
    """Everything that `selector` reaches, but null and false. Without `variables`, a `key=$name` step keeps all."""
    nodes = [root]
    for step in selector.split("/"):
        objects = [node for node in nodes if isinstance(node, dict)]
        key, is_filter, wanted = step.partition("=")
        if not is_filter:
            values = (node.get(key) for node in objects)
            nodes = [item for value in values for item in (value if isinstance(value, list) else (value,))]
        elif key.endswith("!"):
            nodes = [node for node in objects if node.get(key[:-1]) != wanted]
        elif not wanted.startswith("$"):
            nodes = [node for node in objects if node.get(key) == wanted]
        elif variables is not None:
            nodes = [node for node in objects if node.get(key) == variables.get(wanted[1:])]
    return [node for node in nodes if node is not None and node is not False]


@cache
def clue(selector: str) -> bytes:
    """Text that is in the encoded form of any message that `selector` holds for. Searching is quicker than parsing."""
    key, is_filter, wanted = selector.rpartition("/")[2].partition("=")
    if key.endswith("!") or wanted.startswith("$"):
        return b""
    return codec.encode(wanted if is_filter else key)


def plant(root: dict[str, Any], path: str, value: Any) -> None:
    """Set the member at a path of plain keys, unless something stands there or in the way."""
    *parents, last = path.split("/")
    node: Any = root
    for key in parents:
        node = node.setdefault(key, {})
        if not isinstance(node, dict):
            return
    node.setdefault(last, value)
