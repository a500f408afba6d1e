"""The `acpgen` command. Each subcommand is a module here that exposes `command`."""

import io
import os
import sys


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # It was closed, so the null device gets its descriptor: the lowest that is free.
            setattr(sys, name, null := open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(null.fileno(), True)
    if sys.argv[1:] == ["demo"]:
        # An editor waits for this one to start, and it has no options for click to parse.
        from acpgen.cli.demo_agent import agent

        agent.run()
    else:
        from acpgen.cli.group import group

        # On Windows a pipe gets the ANSI code page, which cannot hold most of what agents say.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        # On Windows click would expand `*`, `~` and variables, even in a quoted prompt or an agent's arguments.
        group(prog_name="acpgen", windows_expand_args=False)
