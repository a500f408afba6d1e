"""`acpgen.v2`, imported at first use, for the modules that load before `initialize` is answered."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acpgen import v2 as v2
else:

    class _Late:
        def __getattr__(self, name):
            value = vars(self)[name] = getattr(import_module("acpgen.v2"), name)
            return value

    v2 = _Late()
