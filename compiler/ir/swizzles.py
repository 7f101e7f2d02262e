"""A swizzle permutes the 16-byte pieces of each row of shared memory, differently from row to row.

Shared memory has banks for 8 such pieces. After the swizzle, 8 neighbouring pieces of a row lie in different banks, and
so do the pieces of one column in 8 neighbouring rows. Padding the rows gives only one of the two.
"""

from dataclasses import dataclass

from compiler.ir.loops import Buffer

PIECE_BYTES = 16
BANK_BYTES = 8 * PIECE_BYTES


def can_swizzle(row_bytes: int) -> bool:
    return row_bytes > PIECE_BYTES and row_bytes.bit_count() == 1


@dataclass(frozen=True)
class Swizzle:
    """The element at `offset` lies at `offset ^ (offset >> shift & mask)`."""

    shift: int
    mask: int

    @staticmethod
    def of(buffer: Buffer) -> "Swizzle":
        pieces, piece = buffer.swizzled_row // PIECE_BYTES, PIECE_BYTES // buffer.dtype.bytes
        return Swizzle(max(pieces, 8).bit_length() - 1, (min(pieces, 8) - 1) * piece)

    @property
    def period(self) -> int:
        """Adding a multiple of this to an offset moves its element by just as much."""
        return 1 << (self.mask << self.shift).bit_length()
