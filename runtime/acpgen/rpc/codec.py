"""JSON in and out, for generated types of either flavour and for users' own."""

from acpgen.codec import (
    ENCODER,
    Data,
    Unlisted,
    check,
    decode,
    decoder,
    encode,
    extras,
    from_wire,
    repair_surrogates,
    rewrite,
    to_wire,
)

__all__ = [
    "ENCODER",
    "Data",
    "Unlisted",
    "check",
    "decode",
    "decoder",
    "encode",
    "extras",
    "from_wire",
    "repair_surrogates",
    "rewrite",
    "to_wire",
]
