"""The instructions with which NVIDIA's GPUs, from sm_80 on, move data into and out of shared memory."""

from compiler.codegen.helpers.helper import Helper
from compiler.codegen.value_types import Type

_IN_SHARED = "$u32x1 address = __cvta_generic_to_shared(shared);\n"


def ptx_helper(name: str, type: Type) -> Helper | None:
    if name == "start_copy":
        level = "cg" if type.bytes == 16 else "ca"  # only the widest copies can pass by the first-level cache
        copy = f'"cp.async.{level}.shared.global [%0], [%1], {type.bytes};" : : "r"(address), "l"(source) : "memory"'
        return Helper("void *shared, const void *source", f"{_IN_SHARED}asm volatile({copy});", "void")
    if name.startswith("await"):
        steps = "commit_group", f"wait_group {name.removeprefix('await')}"
        return Helper("", "\n".join(f'asm volatile("cp.async.{step};" : : : "memory");' for step in steps), "void")
    if name in ("load_matrices", "load_transposed"):
        form = f"x{type.lanes}{'.trans' * (name == 'load_transposed')}"
        words, results = (", ".join(map(each.format, range(type.lanes))) for each in ("%{}", '"=r"(r.v[{}])'))
        load = f'"ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {{{words}}}, [%{type.lanes}];"'
        body = (
            f'$T r;\n{_IN_SHARED}asm volatile({load}\n             : {results} : "r"(address) : "memory");\nreturn r;'
        )
        return Helper("const void *shared", body)
    return None
