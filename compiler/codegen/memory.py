"""Where a kernel's buffers lie, and how pointers to them are declared."""

from collections.abc import Collection
from math import prod

from compiler.codegen.expressions import stored_type
from compiler.codegen.names import Names
from compiler.codegen.prelude import Prelude
from compiler.ir.loops import Buffer, Kernel, Space


class Memory:
    """The buffers as `prepare` sees them if `preparing`, and otherwise as `run` does."""

    def __init__(self, kernel: Kernel, prelude: Prelude, preparing: bool) -> None:
        self._kernel, self._prelude, self._preparing = kernel, prelude, preparing
        self.homes = kernel.homes
        self.names = Names()
        self.identifiers = {name: self.names.fresh(name) for name in kernel.homes}
        arguments = (*kernel.inputs, *kernel.outputs)
        self.table_sizes: dict[str, int] = {}
        for name, home in kernel.homes.items():
            tensor = arguments[home.position] if home.space is Space.argument else None
            if tensor and tensor.layout and tensor.layout.table:
                self.table_sizes[name] = prod(tensor.layout.extents(tensor.shape)[0])

    def pointer_type(self, buffer: Buffer) -> str:
        home = self.homes[buffer.name]
        is_input = home.space is Space.argument and home.position < len(self._kernel.inputs)
        const = "const " if is_input or (home.space is Space.packed and not self._preparing) else ""
        table = "const *" if buffer.name in self.table_sizes else ""
        return f"{self.qualifier(buffer)}{const}{self._prelude.spell(stored_type(buffer.dtype))} *{table}"

    def qualifier(self, buffer: Buffer) -> str:
        """The qualifier of a pointer into the buffer, in a dialect that tells address spaces apart."""
        space = self.homes[buffer.name].space
        return self._prelude.dialect.words.get("in_shared" if space is Space.shared else "in_global", "")

    def array(self, buffer: Buffer) -> str:
        dialect, size = self._prelude.dialect, buffer.size or 1
        if dialect.machine.isa.whole_registers:  # the last load reads a whole register
            size += -size % dialect.machine.lanes(buffer.dtype)
        aligned = dialect.words["aligned"].format(dialect.machine.alignment)
        return f"{self._prelude.spell(stored_type(buffer.dtype))} {self.identifiers[buffer.name]}[{size}] {aligned}"

    def parameters(self, buffers: Collection[Buffer]) -> list[str]:
        """Declarations for a function that uses `buffers`. Compilers heed `restrict` only on parameters."""
        restrict = f"{self._prelude.dialect.words['restrict']} "
        return [
            f"{self.pointer_type(buffer)}{'' if self._shares_memory(buffer, buffers) else restrict}"
            + self.identifiers[buffer.name]
            for buffer in buffers
        ]

    def address(self, buffer: Buffer) -> str:
        """Its address, in terms of the exported function's parameters. For a buffer of each task, it is task 0's."""
        home, cast = self.homes[buffer.name], f"({self.pointer_type(buffer)})"
        match home.space:
            case Space.stack:
                return self.identifiers[buffer.name]
            case Space.argument if self._preparing:
                return f"{cast}consts[{sum(tensor.const for tensor in self._kernel.inputs[: home.position])}]"
            case Space.argument:
                return f"{cast}args[{home.position}]"
        base = "packed" if home.space is Space.packed else "workspace"
        byte = "const char" if base == "packed" and not self._preparing else "char"
        return f"{cast}(({byte} *){base} + {home.position})" if home.position else f"{cast}{base}"

    def _shares_memory(self, buffer: Buffer, others: Collection[Buffer]) -> bool:
        if self.homes[buffer.name].space is Space.shared:  # other threads write it, so `restrict` is false
            return True
        return any(other.name != buffer.name and self._overlap(buffer, other) for other in others)

    def _overlap(self, a: Buffer, b: Buffer) -> bool:
        homes = self.homes[a.name], self.homes[b.name]
        spaces = {home.space for home in homes}
        if spaces == {Space.argument}:
            return homes[0].position == homes[1].position
        if spaces == {Space.stack} or (len(spaces) > 1 and spaces != {Space.task, Space.workspace}):
            return False
        later_tasks = (self._kernel.threads - 1) * self._kernel.task_bytes if len(spaces) > 1 else 0
        ends = [
            home.position + buffer.size * buffer.dtype.bytes + later_tasks * (home.space is Space.task)
            for home, buffer in zip(homes, (a, b), strict=True)
        ]
        return max(home.position for home in homes) < min(ends)
