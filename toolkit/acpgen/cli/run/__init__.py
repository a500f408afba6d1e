"""`acpgen run`: prompt an agent from the command line."""

from acpgen.cli.run._command import command

__all__ = ["command"]
