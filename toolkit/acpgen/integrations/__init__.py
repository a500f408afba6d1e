"""Serve a framework's agent over ACP. Each framework has a module here, and this one has what they share."""

from acpgen.integrations._prompt import Media, prompt_parts
from acpgen.integrations._serving import current_turn

__all__ = ["Media", "current_turn", "prompt_parts"]
