"""JSON in and out, for generated types of either flavour and for users' own. Users import it as `acpgen.rpc.codec`."""

from acpgen.codec._decoding import check, decode, decoder, from_wire
from acpgen.codec._json import ENCODER, Data, encode, repair_surrogates, to_wire
from acpgen.codec._unknown_members import extras, rewrite
from acpgen.codec.structs import Unlisted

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
