"""Every limit on a model. Each counts bytes or operations and never time, so every machine takes the same models."""

from compiler.errors import ModelError
from compiler.frontend.limits import GIB

MODEL_BYTES = 16_000_000_000  # of its files, and again of its weights after folding
ACTIVATION_BYTES = 16 * GIB
KERNELS = 1000
FOLDED_BYTES = 2 * GIB
FOLDED_OPERATIONS = 10**10
TABLE_ELEMENTS = 1 << 26  # in a table of positions that an operator works out, as a scatter does


class Budget:
    """Counts what is spent on working out one model's constants. Callers charge it before they do the work."""

    def __init__(self) -> None:
        self._bytes = self._operations = 0

    def spend(self, kept_bytes: int, scratch_bytes: int = 0, operations: int = 0) -> None:
        """Scratch memory is free again afterwards, so it only has to fit beside what is kept."""
        self._bytes, self._operations = self._bytes + kept_bytes, self._operations + operations
        if (needed := self._bytes + scratch_bytes) > FOLDED_BYTES:
            raise ModelError(
                f"working out the model's constants needs {needed / GIB:,.1f} GiB of memory, "
                f"which is past the limit of {FOLDED_BYTES // GIB} GiB"
            )
        if self._operations > FOLDED_OPERATIONS:
            raise ModelError(
                f"working out the model's constants takes {self._operations:,} operations, "
                f"which is past the limit of {FOLDED_OPERATIONS:,}"
            )


def require_table(elements: int, limit: int = TABLE_ELEMENTS) -> None:
    if elements > limit:
        raise ModelError(f"it needs a table of {elements:,} positions, which is past the limit of {limit:,}")
