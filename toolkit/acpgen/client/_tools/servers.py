"""From the functions and server objects that the user gives to low-level MCP servers."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import getdoc, isasyncgenfunction, isawaitable, iscoroutinefunction, isgeneratorfunction, signature
from typing import Any

import anyio
from mcp.server import MCPServer, Server

from acpgen.rpc.backend import current_backend
from acpgen.rpc.cancellation import Cancellable
from acpgen.rpc.errors import UsageError, ungrouped
from acpgen.rpc.limits import Limits

FUNCTIONS_SERVER = "client"
"""The name of the server that holds a session's functions."""


def as_servers(given: Sequence[object], limits: Limits) -> list[tuple[str, Server[Any]]]:
    servers = [each for each in given if isinstance(each, MCPServer | Server)]
    if functions := [each for each in given if not isinstance(each, MCPServer | Server)]:
        servers.insert(0, _functions_server(functions, limits))
    return [(server.name, _low_level(server)) for server in servers]


def _low_level(server: MCPServer[Any] | Server[Any]) -> Server[Any]:
    """Only that can be run on streams, and `MCPServer` shows it only through its session manager."""
    if isinstance(server, Server):
        return server
    try:
        return server.session_manager.app
    except RuntimeError:
        server.streamable_http_app()
        return server.session_manager.app


def _functions_server(functions: Sequence[object], limits: Limits) -> MCPServer[Any]:
    # With a log level, the server would configure the whole program's logging.
    server: MCPServer[Any] = MCPServer(FUNCTIONS_SERVER, log_level=None)
    names: set[str] = set()
    for function in functions:
        if not callable(function):
            raise UsageError(f"a tool is a function or a server of the mcp package, not a {type(function).__name__}")
        named = function.func if isinstance(function, partial) else function
        name = getattr(named, "__name__", type(named).__name__)
        if name == "<lambda>" or isgeneratorfunction(function) or isasyncgenfunction(function):
            raise UsageError(f"{name} cannot be a tool: define it with 'def' or 'async def', and return its result")
        if name in names:
            raise UsageError(f"two tools are named {name!r}")
        names.add(name)
        try:
            tool = _with_signature_of(function, _like_a_callback(function, limits))
            tool.__name__ = name
            server.add_tool(tool, description=getdoc(named))
        except Exception as error:
            raise UsageError(f"{name} cannot be a tool: {error}") from error
    return server


def _with_signature_of(function: Callable[..., Any], wrapper: Any) -> Any:
    """The keywords of a `partial` are left out. A model must not be able to replace them, as a caller could."""
    whole = signature(function, eval_str=True)
    bound = function.keywords if isinstance(function, partial) else {}
    shown = [parameter for parameter in whole.parameters.values() if parameter.name not in bound]
    if odd := [each for each in shown if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]:
        raise TypeError(f"its parameter {odd[0].name!r} cannot be given by name")
    wrapper.__signature__ = whole.replace(parameters=shown)
    wrapper.__annotations__ = {each.name: each.annotation for each in shown if each.annotation is not each.empty}
    return wrapper


def _like_a_callback(function: Callable[..., Any], limits: Limits) -> Callable[..., Any]:
    """Run it as users' other code is run: cancelled once, unable to exit the program, and if plain in a thread."""

    async def run(arguments: dict[str, Any]) -> Any:
        call = partial(function, **arguments)
        if iscoroutinefunction(function):
            return await call()
        # A decorated function or an object may still give a coroutine, and trio refuses one unless it is wrapped.
        (result,) = await anyio.to_thread.run_sync(lambda: (call(),), abandon_on_cancel=True)
        return await result if isawaitable(result) else result

    async def call(**arguments: Any) -> Any:
        block, result = Cancellable(current_backend(), limits.cancel_grace), None

        async def pass_on_cancel() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                block.cancel()

        with ungrouped():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(pass_on_cancel)
                with anyio.CancelScope(shield=True), block:
                    result = await run(arguments)
                tasks.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint_if_cancelled()
        return result

    return call
