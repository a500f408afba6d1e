"""The JSON file in which Claude, Cursor, Gemini and VS Code list MCP servers. Errors quote none of its values."""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

_SECTIONS = ("mcpServers", "servers")
_TYPES = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")

Scalar = str | int | float | bool


class _Server(msgspec.Struct, rename="camel"):
    type: str | None = None
    command: str | None = None
    args: list[Scalar] | None = None
    env: dict[str, Scalar] | None = None
    url: str | None = None
    http_url: str | None = None
    server_url: str | None = None
    headers: dict[str, Scalar] | None = None
    disabled: bool = False
    enabled: bool = True


def read_mcp_servers(paths: Sequence[Path], *, local: bool) -> list[dict[str, Any]]:
    """The servers in ACP's wire form. For a `local` agent, commands are looked up on this machine's PATH."""
    servers: dict[str, dict[str, Any]] = {}
    for path in paths:
        where = f"--mcp-config {click.format_filename(path)}"
        try:
            entries = _entries(path)
        except (ValueError, RecursionError) as error:
            raise click.ClickException(f"{where}: {error}") from None
        for name, entry in entries.items():
            try:
                server = msgspec.convert(entry, _Server)
                if server.disabled or not server.enabled:
                    continue
                if name in servers:
                    raise ValueError("an earlier file has a server of this name")
                servers[name] = {"name": name} | _wire_form(server, local)
            except (ValueError, msgspec.ValidationError) as error:
                raise click.ClickException(f"{where}: server {name!r}: {error}") from None
            if unused := sorted(entry.keys() - {field.encode_name for field in msgspec.structs.fields(_Server)}):
                click.echo(f"{where}: server {name!r}: ACP cannot pass on {', '.join(map(repr, unused))}", err=True)
    return list(servers.values())


def _entries(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"{where}: {error.msg}; the file must be plain JSON, with no comments") from None
    found = [config[name] for name in _SECTIONS if name in config] if isinstance(config, dict) else []
    if len(found) != 1 or not isinstance(found[0], dict):
        raise ValueError('it needs one object "mcpServers", with a member for each server')
    return found[0]


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [name for name, count in Counter(name for name, _ in members).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return dict(members)


def _wire_form(server: _Server, local: bool) -> dict[str, Any]:
    url = server.url or server.http_url or server.server_url
    if bool(url) == bool(server.command):
        raise ValueError('it needs either "command" or "url"')
    usual = "stdio" if not url else "sse" if url.partition("?")[0].rstrip("/").endswith("/sse") else "http"
    kind = _TYPES.get(re.sub("[-_]", "", server.type or usual).lower())
    if kind is None or (kind == "stdio") == bool(url):
        raise ValueError('"type" must be "stdio" with a command, or "http" or "sse" with a URL')
    if url:
        return {"type": kind, "url": _text(url), "headers": _pairs(server.headers)}
    command = _text(server.command or "").strip()
    if local:
        # ACP asks for an absolute path.
        if (found := shutil.which(os.path.expanduser(command))) is None:
            raise ValueError(f'its command {command.partition(" ")[0]!r} is not found; arguments go in "args"')
        command = os.path.abspath(found)
    return {"type": kind, "command": command, "args": list(map(_text, server.args or ())), "env": _pairs(server.env)}


def _pairs(members: dict[str, Scalar] | None) -> list[dict[str, str]]:
    return [{"name": name, "value": _text(value)} for name, value in (members or {}).items()]


def _text(value: Scalar) -> str:
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else json.dumps(value)


def _variable(found: re.Match[str]) -> str:
    name, default = found.groups()
    if (value := os.environ.get(name)) is None and default is None:
        raise ValueError(f"the environment variable {name!r} is not set")
    return value or default or ""
