"""Prints a GPU kernel's launches as functions, and describes them for its loader."""

from collections.abc import Sequence
from itertools import accumulate
from textwrap import indent
from typing import Any

from compiler.codegen.functions import listing
from compiler.codegen.gpu_bodies import ThreadPrinter
from compiler.codegen.interface import SYMBOL
from compiler.codegen.memory import Memory
from compiler.codegen.prelude import Prelude
from compiler.codegen.value_types import I32, I64
from compiler.ir.expr import Size
from compiler.ir.loops import Allocate, Body, Buffer, CallExtern, Kernel, Launch, Space, statements
from compiler.ir.sizes import formula

_STATIC_SHARED_BYTES = 48 << 10  # CUDA gives a launch more only if it asks at run time


class LaunchPrinter:
    """A launch takes some of the kernel's memories: its arguments in order, then `packed`, then the workspace.

    A launch of `run` then takes every size, as an integer of 64 bits.
    """

    def __init__(self, kernel: Kernel, prelude: Prelude) -> None:
        self._kernel, self._prelude, self._words = kernel, prelude, prelude.dialect.words
        self.functions: list[str] = []
        self.host_functions: list[str] = []
        self.launches = {"prepare": self._phase(kernel.prepare, True), "run": self._phase(kernel.run, False)}

    def _phase(self, body: Body, preparing: bool) -> list[dict[str, Any]]:
        memory, sizes = Memory(self._kernel, self._prelude, preparing), () if preparing else self._kernel.sizes
        return [
            self._launch(stmt, memory, sizes) if isinstance(stmt, Launch) else self._host_call(stmt)
            for stmt in statements(body)
            if isinstance(stmt, Launch | CallExtern)
        ]

    def _launch(self, launch: Launch, memory: Memory, sizes: Sequence[Size]) -> dict[str, Any]:
        number, words, printer = len(self.functions), self._words, ThreadPrinter(self._prelude, memory, launch, sizes)
        printer.body(launch.body)
        buffers, counter = list(printer.buffers.values()), self._prelude.spell(I32)
        shared = [buffer for buffer in buffers if memory.homes[buffer.name].space is Space.shared]
        memories = sorted({self._place(buffer)[0] for buffer in buffers if buffer not in shared})
        alignment = self._prelude.dialect.machine.alignment
        starts = list(accumulate((buffer.aligned_bytes(alignment) for buffer in shared), initial=0))
        is_dynamic = starts[-1] > _STATIC_SHARED_BYTES and bool(words["dynamic"])

        def address(buffer: Buffer) -> str:
            if buffer in shared and is_dynamic:
                return f"({memory.pointer_type(buffer)})(tw_shared + {starts[shared.index(buffer)]})"
            if buffer in shared:
                return memory.identifiers[buffer.name]
            position, offset, _ = self._place(buffer)
            return f"({memory.pointer_type(buffer)})(memory{position}{f' + {offset}' * bool(offset)})"

        values = [f"size{position}" for position in range(len(sizes))]
        parameters = [*memory.parameters(buffers), *printer.size_parameters, f"{counter} block", f"{counter} thread"]
        entry = [f"{words.get('in_global', '')}char *memory{position}" for position in memories]
        entry += (f"{self._prelude.spell(I64)} {value}" for value in values)
        arrays = "".join(f"{words['shared']} {memory.array(buffer)};\n" for buffer in shared)
        arrays = f"{words['dynamic']}\n" if is_dynamic else arrays
        call = listing(f"tw_thread{number}", [*map(address, buffers), *values, words["block"], words["thread"]])
        name, inline = f"{SYMBOL}_{number}", f"{words['inline']} void tw_thread{number}"
        self.functions.append(
            f"{listing(inline, parameters)} {{\n{printer.text()}}}\n\n"
            f"{listing(words['entry'].format(launch.threads) + name, entry)} {{\n{indent(arrays + call, '  ')};\n}}\n"
        )
        private = {s.buffer for s in statements(launch.body) if isinstance(s, Allocate) and not s.shared}
        return {
            "function": number,
            "blocks": formula(launch.blocks, sizes),
            "threads": launch.threads,
            "memories": memories,
            "thread_bytes": sum(buffer.size * buffer.dtype.bytes for buffer in private),
        } | ({"shared_bytes": starts[-1]} if is_dynamic else {})

    def _host_call(self, stmt: CallExtern) -> dict[str, Any]:
        call, name = stmt.call, f"tw_host{len(self.host_functions)}"
        arguments = ", ".join(f"buffers[{n}]" for n in range(len(stmt.buffers)))
        self.host_functions.append(
            f"{call.source}\nvoid {name}(void *const *buffers) {{ {call.symbol}({arguments}); }}\n"
        )
        places = [self._place(buffer) for buffer in stmt.buffers[:-1]]
        count = len(call.inputs)
        return {"host": name, "inputs": places[:count], "outputs": places[count:], "scratch_bytes": call.scratch_bytes}

    def _place(self, buffer: Buffer) -> list[int]:
        """The number of the memory that holds the buffer, its offset there and its size in bytes."""
        home, size = self._kernel.homes[buffer.name], buffer.size * buffer.dtype.bytes
        if home.space is Space.argument:
            return [home.position, 0, size]
        arguments = len(self._kernel.inputs) + len(self._kernel.outputs)
        return [arguments + (home.space is Space.workspace), home.position, size]
