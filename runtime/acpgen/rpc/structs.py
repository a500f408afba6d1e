"""The names that generated packages import for their msgspec types.

Teams commit the packages that they generate, so a name is never removed from this module.
"""

from acpgen.codec.structs import (
    FrozenModel,
    Int32,
    Model,
    OpenModel,
    Rules,
    UInt,
    UInt16,
    UInt32,
    Unlisted,
    placeholder,
    untagged,
)

__all__ = [
    "FrozenModel",
    "Int32",
    "Model",
    "OpenModel",
    "Rules",
    "UInt",
    "UInt16",
    "UInt32",
    "Unlisted",
    "placeholder",
    "untagged",
]
