"""Times a kernel as a model runs it, where the other layers push its weights out of the caches between its calls.

Successive calls take turns among so many copies of the weights that each has left the cache by its next turn.
"""

import time
from collections.abc import Sequence
from functools import cache

import numpy as np

from compiler.network import aligned
from tilewright.entry import Entry
from tilewright.processor import architecture
from tilewright.runtime import Library
from tilewright.tensors import Array, address, aligned_empty
from tuner.building.packaging import helper_binary
from tuner.measure.timing import Run

# It is called as a kernel is. Each turn is a pointer to the packed weights, and then the arguments.
_SOURCE = """\
typedef void (*kernel)(void **args, void *packed, void *workspace, void *parallel_for);
typedef struct { kernel run; long long next, count, words; void *turns[]; } rota;
void take_turn(rota *r, void *unused, void *workspace, void *parallel_for) {
    void **turn = r->turns + r->next * r->words;
    r->next = (r->next + 1) % r->count;
    r->run(turn + 1, turn[0], workspace, parallel_for);
}
"""


class Rotation:
    def __init__(self) -> None:
        self._memory = aligned_empty(0)
        self._copied: Array | None = None  # the packed weights whose copies the memory holds

    def caller(self, entry: Entry, args: Sequence[Array], packed: Array, workspace: Array, reach: int) -> Run:
        """`reach` bytes are read between two turns of one copy. Earlier callers with another `packed` become void."""
        moving = {0: packed} | {1 + n: args[n] for n, spec in enumerate(entry.inputs) if spec.const and not spec.varies}
        count = -(-reach // max(packed.nbytes, sum(array.nbytes for array in moving.values()) - packed.nbytes, 1))
        turns = np.tile([address(array) for array in (packed, *args, *entry.size_arguments)], (count, 1))
        sizes = [aligned(array.nbytes) for array in moving.values()]
        if self._memory.nbytes < (count - 1) * sum(sizes):
            self._memory, self._copied = aligned_empty((count - 1) * sum(sizes)), None
        copies = self._memory[: (count - 1) * sum(sizes)].reshape(count - 1, sum(sizes))
        for (position, array), start in zip(moving.items(), np.cumsum([0, *sizes]), strict=False):
            if self._copied is not packed:
                copies[:, start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
            turns[1:, position] = address(copies) + start + np.arange(count - 1) * sum(sizes)
        self._copied, rota = packed, np.array([entry.run_address, 0, *turns.shape, *turns.flat], np.int64)
        arguments = _library().address("take_turn"), address(rota), 0, address(workspace)

        def run(calls: int, keep_alive: object = (entry, args, copies, rota)) -> float:
            start = time.perf_counter()
            entry.runtime.repeat(*arguments, calls)
            return time.perf_counter() - start

        return run


@cache
def _library() -> Library:
    return Library(helper_binary("rotation", {"rotation.c": _SOURCE}, architecture()))
