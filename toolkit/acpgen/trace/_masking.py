"""Keeps credentials out of traces and timelines. Unlike the log's masking, it leaves each message valid and whole."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from acpgen.rpc.masking import MASK, is_secret_name, masked_text
from acpgen.trace._streamed_secrets import StreamedSecrets

_SECRET_KEYS = ("env", "headers")
_SIGN_IN = ("authenticate", "auth/login")
_CLUES = (b'"env"', b'"headers"', b'"error"', b'"mcpServers"', b'"methodId"', b"\\u006", b"\\u007")
"""A key's letters can be written as escapes."""
_MIN_LENGTH, _MAX_LENGTH, _MAX_KNOWN = 8, 8192, 4096

_secret_key = re.compile(r"""\b(?:env|headers)\\*["']?\s*[:=]|\\u00[67]""", re.IGNORECASE).search
_is_protocol_word = re.compile(
    r"method|type|sessionUpdate|kind|status|state|stopReason|outcome|mode|operation"
).fullmatch
"""The members that hold the protocol's own methods, tags and enums, which must stay as they are for validation."""
_parse = json.JSONDecoder(parse_int=Raw, parse_float=Raw).decode
"""Numbers stay as they were written: JSON has some that Python has not."""


class Masker:
    """Give it a conversation's lines in order. It remembers what it has masked, since peers repeat what they hear."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        """`environment` is the agent's, whose keys and tokens it could print."""
        self._known: dict[bytes, str] = {}
        self._streams = StreamedSecrets()
        self._blocks: dict[str | None, int] = {}
        """For each sender, the indentation of the stray line whose secrets may go on below it."""
        for name, value in (environment or {}).items():
            if is_secret_name(name):
                self._remember(value)

    def may_hold_secrets(self, data: bytes) -> bool:
        """A quick test of valid JSON that errs only toward True."""
        if self._blocks or (self._known and b'"sessionUpdate"' in data):
            return True
        return any(map(data.__contains__, (*_CLUES, *self._known)))

    def message(self, line: bytes, sender: str | None) -> bytes:
        """Valid JSON with its secrets replaced. Names and JSON types stay, for validation."""
        if b'"jsonrpc"' in line:
            self._blocks.pop(sender, None)
        if self._in_block(line, sender):
            return msgspec.json.encode(MASK)
        if not self.may_hold_secrets(line):
            return line
        value = _parse(line.decode())
        for message in value if isinstance(value, list) else [value]:
            match message:
                case {"method": method, "params": {"methodId": _, **rest} as params} if method in _SIGN_IN:
                    params.update(self._hidden(rest))
                case {"params": params}:
                    self._streams.mask(params, self._known.values())
        if any(map(line.__contains__, (*_CLUES, *self._known))):
            value = self._masked(value)
        return msgspec.json.encode(value)

    def text(self, line: bytes, sender: str | None) -> bytes:
        """A line that is not JSON, cut where a secret might begin."""
        if self._in_block(line, sender):
            return MASK.encode()
        text = line.decode(errors="replace")
        if _secret_key(text):
            self._blocks[sender] = _indentation(line)
        return self._without_known(_cut(text)).encode()

    def _in_block(self, line: bytes, sender: str | None) -> bool:
        if sender in self._blocks and _indentation(line) <= self._blocks[sender]:
            del self._blocks[sender]
        return sender in self._blocks

    def _masked(self, value: Any, parent: str = "", in_error: bool = False) -> Any:
        if isinstance(value, list):
            items = map(_server_without_credentials, value) if parent == "mcpServers" else value
            return [self._masked(item, "", in_error) for item in items]
        if isinstance(value, dict):
            # Under `properties`, the key names a field of a form, and its value is that field's schema.
            return {
                key: self._hidden(item)
                if key in _SECRET_KEYS and parent != "properties"
                else self._masked(item, key, in_error or key == "error")
                for key, item in value.items()
            }
        if isinstance(value, str) and not _is_protocol_word(parent):
            return self._without_known(_cut(value) if in_error else value)
        return value

    def _hidden(self, value: Any, spared: str | None = None) -> Any:
        if isinstance(value, list):
            return [self._hidden(item, "name") for item in value]
        if isinstance(value, dict):
            return {key: item if key == spared else self._hidden(item) for key, item in value.items()}
        if isinstance(value, str):
            self._remember(value)
            return MASK
        return 0 if isinstance(value, Raw) else value and False

    def _remember(self, value: str) -> None:
        """The last word is a header's token without its scheme. A path keeps its root, and so stays absolute."""
        for secret in (value.lstrip("/"), *value.lstrip("/").split()[-1:]):
            if _MIN_LENGTH <= len(secret) <= _MAX_LENGTH:
                escaped = json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
                encoded = quote(secret, safe=""), b64encode(secret.encode()).decode().rstrip("=")
                for form in (secret, *escaped, *encoded):
                    self._known[form.encode()] = form
        while len(self._known) > _MAX_KNOWN:
            del self._known[next(iter(self._known))]

    def _without_known(self, text: str) -> str:
        # The longest first, as one secret can be part of another.
        for secret in sorted(filter(text.__contains__, self._known.values()), key=len, reverse=True):
            text = text.replace(secret, MASK)
        return text


def _server_without_credentials(server: Any) -> Any:
    """An MCP server's URL can hold a password or a key, and so can its arguments, alone or after a flag."""
    if isinstance(server, dict):
        if isinstance(url := server.get("url"), str):
            server["url"] = masked_text(url)
        if isinstance(args := server.get("args"), list) and all(isinstance(arg, str) for arg in args):
            after_flag = [before.startswith("-") and is_secret_name(before.lstrip("-")) for before in ["", *args]]
            server["args"] = [MASK if hide else masked_text(arg) for arg, hide in zip(args, after_flag, strict=False)]
    return server


def _cut(text: str) -> str:
    found = _secret_key(text)
    return text[: found.end()] + MASK if found else text


def _indentation(line: bytes) -> int:
    return len(line) - len(line.lstrip())
