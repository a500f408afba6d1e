"""The options of `acpgen run`, as parsed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Settings:
    url: str | None
    headers: tuple[str, ...]
    tls_ca: str | None
    protocol: Literal[1, 2] | None
    as_json: bool
    permissions: str | None
    files: bool
    terminals: bool
    cwd: str | None
    resume: str | None
    model: str | None
    mode: str | None
    options: list[tuple[str, str]]
    attachments: tuple[Path, ...]
    mcp_configs: tuple[Path, ...]
    listing: str | None
    timeout: float | None
    no_stdin: bool
    login: str | None
    verbose: bool
