"""Record a conversation, check it against the bindings, and print it."""

from acpgen.trace.checker import Checker, Finding
from acpgen.trace.file import Entry, TraceWriter, read_entries
from acpgen.trace.tap import tap
from acpgen.trace.timeline import Timeline

__all__ = ["Checker", "Entry", "Finding", "Timeline", "TraceWriter", "read_entries", "tap"]
