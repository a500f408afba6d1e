"""The `acpgen` command. Each subcommand is a module here that exposes `command`."""

import sys


def main() -> None:
    if sys.argv[1:] == ["demo"]:
        # An editor waits for this one to start, and it has no options for click to parse.
        from acpgen.cli.demo_agent import agent

        agent.run()
    else:
        from acpgen.cli.group import group

        group(prog_name="acpgen")
