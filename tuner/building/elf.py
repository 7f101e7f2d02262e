"""Lays out a 64-bit shared library as a dynamic linker would."""

import struct
from collections.abc import Callable

_LOADED, _SYMBOLS, _RELOCATIONS = 1, 11, 4  # PT_LOAD, SHT_DYNSYM and SHT_RELA
_SYMBOL, _RELOCATION = struct.Struct("<I2xHQ8x"), struct.Struct("<Q4xIq")


def loaded(library: bytes, base: int, imported: Callable[[str], int]) -> tuple[bytearray, dict[str, int]]:
    """Its memory at `base`, and the addresses of its symbols. `imported` gives that of one which it lacks."""
    segments_at, sections_at, segment_count, section_count = struct.unpack_from("<QQ8xH2xH", library, 32)
    image = bytearray()
    for number in range(segment_count):
        kind, offset, address, stored, size = struct.unpack_from("<I4xQQ8xQQ", library, segments_at + 56 * number)
        if kind == _LOADED:
            image += bytes(max(address + size - len(image), 0))
            image[address : address + stored] = library[offset : offset + stored]

    headers = (struct.unpack_from("<4xI16xQQI", library, sections_at + 64 * n) for n in range(section_count))
    sections = [(kind, library[offset : offset + size], link) for kind, offset, size, link in headers]
    [(table, names)] = [(content, sections[link][1]) for kind, content, link in sections if kind == _SYMBOLS]
    symbols = []
    for start, section, value in _SYMBOL.iter_unpack(table):
        name = names[start : names.index(0, start)].decode()
        symbols.append((name, base + value if section or not name else imported(name)))
    # Position-independent C needs only relocations of the form symbol + addend, where symbol 0 stands for the base.
    for content in (content for kind, content, _ in sections if kind == _RELOCATIONS):
        for place, symbol, addend in _RELOCATION.iter_unpack(content):
            struct.pack_into("<Q", image, place, symbols[symbol][1] + addend)
    return image, dict(symbols)
