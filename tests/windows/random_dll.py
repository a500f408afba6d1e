"""Wine 8 lacks bcryptprimitives.dll, without which no extension written in Rust loads, such as pydantic's.

They need one function of it, ProcessPrng. advapi32 has the same under another name, so a DLL that forwards to it
needs no code: only headers and an export table, as in Microsoft's "PE Format".
"""

from struct import pack

NAME = "bcryptprimitives.dll"
_BLOCK, _PAGE = 0x200, 0x1000


def build():
    strings = b"".join(text.encode().ljust(32, b"\0") for text in (NAME, "ProcessPrng", "advapi32.SystemFunction036"))
    addresses, names, ordinals, dll, function, forward = (_PAGE + offset for offset in (40, 44, 48, 52, 84, 116))
    exports = pack("<12x7I3I", dll, 1, 1, 1, addresses, names, ordinals, forward, function, 0) + strings

    dos = b"MZ".ljust(60, b"\0") + pack("<I", 64)
    coff = b"PE\0\0" + pack("<HH12xHH", 0x8664, 1, 240, 0x2022)  # A DLL for x64, with one section.
    optional = pack("<H22xQIIH6xH6xII4xHH36xI", 0x20B, 1 << 32, _PAGE, _BLOCK, 6, 6, 2 * _PAGE, _BLOCK, 3, 0x160, 16)
    directories = pack("<II120x", _PAGE, len(exports))
    section = pack("<8s4I12xI", b".edata", len(exports), _PAGE, _BLOCK, _BLOCK, 0x40000040)  # Read-only data.
    return (dos + coff + optional + directories + section).ljust(_BLOCK, b"\0") + exports.ljust(_BLOCK, b"\0")
