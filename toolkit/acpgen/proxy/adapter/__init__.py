"""Serves an agent to a client of either version. This is what `acpgen adapt` runs."""

from acpgen.proxy.adapter._adapt import adapt

__all__ = ["adapt"]
