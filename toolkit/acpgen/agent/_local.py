"""Files and commands on the agent's own machine, for a client that offers none. The bounds are those of our client."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from acpgen._shared.client_link import CommandResult
from acpgen._shared.commands import Terminals, run_command
from acpgen._shared.files import Files, explained
from acpgen._shared.paths import confine
from acpgen.agent._session import Session


def _inside(files: Files, session: Session[Any], path: str) -> Path:
    return confine(path, [session.cwd, *session.additional_directories, *files.folders])


async def read_here(files: Files, session: Session[Any], path: str, line: int | None, limit: int | None) -> str:
    with explained(path):
        return await files.read(_inside(files, session, path), line or 1, limit)


async def write_here(files: Files, session: Session[Any], path: str, text: str) -> None:
    with explained(path):
        await files.write(_inside(files, session, path), text)


async def run_here(
    terminals: Terminals,
    command: Sequence[str],
    *,
    cwd: str,
    env: Mapping[str, str],
    output_limit: int,
    show: Callable[[str], None],
) -> CommandResult:
    """`show` gets the output as it comes, up to the limit. Of a longer one it then gets the end, when that is known."""
    limit = min(output_limit, terminals.max_output_bytes)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    shown_bytes = shown_characters = 0

    async def on_output(data: bytes) -> None:
        nonlocal shown_bytes, shown_characters
        if shown_bytes < limit:
            show(text := decoder.decode(data))
            shown_bytes += len(data)
            shown_characters += len(text)

    async with run_command(
        command, cwd=cwd, env=env, inherit_env=terminals.inherit_env, max_output_bytes=limit, on_output=on_output
    ) as running:
        try:
            status = await running.wait()
        finally:
            output, truncated = running.output()
            if truncated:
                show(f"\n[Some output is left out. Its end follows.]\n{output}")
            else:  # A cancel may have come before the last report.
                show(output[shown_characters:])
    return CommandResult(output, truncated, status.exit_code, status.signal)
