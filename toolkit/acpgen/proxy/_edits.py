"""Finds the edits that an agent asks for: its permission requests, and in v1 its writes through the client.

A permission request may name only its tool call, so what earlier updates said of that call is kept.
"""

import os
import re
from collections.abc import Callable, Iterator
from inspect import isawaitable
from pathlib import PurePath
from typing import Any

from acpgen import v1, v2
from acpgen._shared.content import FINAL
from acpgen._shared.paths import StrPath, confine
from acpgen.proxy._diffs import diffs_in, paths_of
from acpgen.proxy._hooks import Hook
from acpgen.proxy._message import Message
from acpgen.rpc.errors import RpcError
from acpgen.transports.http_wire import remember

_EDITING = ("edit", "delete", "move")
_NOT_EDITING = ("read", "search", "fetch", "think", "execute", "switch_mode")
_PATH_KEY = re.compile(r"(?i)(paths?|file_?names?|destination|dest)$")
_MAYBE_PATH_KEY = re.compile(r"(?i)(files?|^source|^target)$")
"""The keys in a tool's input whose values are paths, and those that some tools use for other text."""
_MOST_CALLS = 10_000
"""How many unfinished tool calls are kept."""


class Edit:
    """An agent's wish to change, make, move or delete files."""

    def __init__(self, message: Message[Any, Any], paths: list[str]) -> None:
        self.message = message
        """The permission request, or the `fs/write_text_file` request."""
        self.paths = paths
        """Every path that the agent has named for it, as the agent wrote it."""

    def is_inside(self, *folders: StrPath) -> bool:
        """Whether every path leads into one of the folders, on this machine. False if the edit names no path."""
        roots = [os.path.abspath(folder) for folder in folders]
        try:
            for path in self.paths:
                if not os.path.isabs(path):
                    return False
                # After a link, `..` leads to one place for the system and to another for a program that tidies paths.
                confine(path, roots)
                confine(os.path.normpath(path), roots)
        except RpcError:
            return False
        return bool(self.paths)

    def refuse(self, reason: str = "A proxy does not allow this edit") -> None:
        self.message.refuse(reason)


class _Call:
    """All that has been said of one tool call. A later update cannot take back a path, or that it edits."""

    def __init__(self) -> None:
        self.kind: str | None = None
        self.edits = False
        self._named: dict[str, None] = {}
        self._inputs: dict[str, None] = {}

    def add(self, update: Any) -> None:
        if isinstance(update, v2.ToolCallContentChunk):
            update = v2.ToolCallUpdate(tool_call_id=update.tool_call_id, content=[update.content])
        diffs = diffs_in(update)
        self.kind = update.kind or self.kind
        self.edits = self.edits or bool(diffs) or self.kind in _EDITING
        named = [
            *(location.path for location in update.locations or ()),
            # A change of an unknown kind may name its path in an unknown way, and then none is inside any folder.
            *(path for diff in diffs for change in diff.changes for path in paths_of(change) or [""]),
        ]
        self._named |= dict.fromkeys(named)
        self._inputs |= dict.fromkeys(_paths_in(update.raw_input))

    @property
    def paths(self) -> list[str]:
        """A relative path in the input is left out if a location or diff gives it in full."""
        named = [PurePath(path).parts for path in self._named]
        sizes = {len(PurePath(path).parts) for path in self._inputs}
        endings = {parts[len(parts) - size :] for parts in named for size in sizes}
        inputs = (path for path in self._inputs if PurePath(path).parts not in endings)
        return [*self._named, *(path for path in inputs if self.edits or _may_lead_out(path))]

    @property
    def may_edit(self) -> bool:
        return self.edits or (bool(self.paths) and self.kind not in _NOT_EDITING)


def _paths_in(raw_input: object) -> Iterator[str]:
    waiting = [("", raw_input)]
    for key, value in waiting:
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += ((key, item) for item in value)
        elif isinstance(value, str) and (
            _PATH_KEY.search(key) or (_MAYBE_PATH_KEY.search(key) and "\n" not in value and _may_lead_out(value))
        ):
            yield value


def _may_lead_out(path: str) -> bool:
    return os.path.isabs(path) or path.startswith("~") or ".." in PurePath(path).parts


def edit_hooks(function: Callable[[Edit], object]) -> list[Hook]:
    key = object()

    def call_of(message: Message[Any, Any], update: Any) -> _Call:
        calls: dict[tuple[str, str], _Call] = message.state.setdefault(key, {})
        name = message.params.session_id, update.tool_call_id
        if (call := calls.get(name)) is None:
            call = _Call()
            # A request that gives only an id is about a call whose updates were refused or forgotten.
            call.edits = isinstance(message.params, v2.RequestPermissionRequest) and not (update.kind or update.title)
        remember(calls, name, call, _MOST_CALLS)
        call.add(update)
        if getattr(update, "status", None) in FINAL:
            del calls[name]
        return call

    def follow(message: Message[v2.UpdateSessionNotification, None]) -> None:
        if isinstance(update := message.params.update, v2.ToolCallUpdate | v2.ToolCallContentChunk):
            call_of(message, update)

    async def ask(message: Message[v2.RequestPermissionRequest, Any]) -> object:
        params = message.params
        if not isinstance(params.subject, v2.ToolCallPermissionSubject):
            return None
        if not (call := call_of(message, params.subject.tool_call)).may_edit:
            return None
        # After "always allow", an agent would no longer ask.
        params.options = [option for option in params.options if option.kind != "allow_always"] or params.options
        outcome = function(Edit(message, call.paths))
        return await outcome if isawaitable(outcome) else outcome

    def write(message: Message[v1.WriteTextFileRequest, Any]) -> object:
        return function(Edit(message, [message.params.path]))

    return [
        Hook(v2.methods.SESSION_UPDATE, follow, False, None, False),
        Hook(v2.methods.SESSION_REQUEST_PERMISSION, ask, False, None, False),
        Hook(v1.methods.FS_WRITE_TEXT_FILE, write, False, None, True),
    ]
