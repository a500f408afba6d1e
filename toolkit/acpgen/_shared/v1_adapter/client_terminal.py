"""One command in a v1 client's terminal, which the agent must release however the command ends."""

from collections.abc import Callable
from contextlib import suppress

import anyio

from acpgen import v1
from acpgen._shared.client_link import CommandResult
from acpgen.rpc.errors import AcpError, ungrouped


async def run_in_terminal(
    client: v1.ClientCaller,
    request: v1.CreateTerminalRequest,
    show: Callable[[v1.Terminal], object],
    keep: Callable[[str], None],
) -> CommandResult:
    session_id, patience = request.session_id, client.connection.limits.close_grace
    terminal_id: str | None = None
    output: v1.TerminalOutputResponse | None = None
    creating = anyio.CancelScope(shield=True)

    async def create() -> None:
        nonlocal terminal_id
        with creating:
            terminal_id = (await client.call(v1.methods.TERMINAL_CREATE, request)).terminal_id
        tasks.cancel_scope.cancel()

    try:
        with ungrouped():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(create)
                try:
                    await anyio.sleep_forever()
                finally:
                    # A terminal whose id never came could not be released, so a cancel waits a while for it.
                    creating.deadline = anyio.current_time() + patience
        await anyio.lowlevel.checkpoint()
        assert terminal_id is not None
        show(v1.Terminal(terminal_id=terminal_id))
        ended = await client.terminal_wait_for_exit(session_id=session_id, terminal_id=terminal_id)
        output = await client.terminal_output(session_id=session_id, terminal_id=terminal_id)
        return CommandResult(output.output, output.truncated, ended.exit_code, ended.signal)
    finally:
        if terminal_id is not None:
            if output is None:
                with anyio.move_on_after(patience, shield=True), suppress(AcpError):
                    output = await client.terminal_output(session_id=session_id, terminal_id=terminal_id)
            # Releasing also kills the command.
            with anyio.move_on_after(patience, shield=True), suppress(AcpError):
                await client.terminal_release(session_id=session_id, terminal_id=terminal_id)
            if output is not None:
                keep(output.output)
