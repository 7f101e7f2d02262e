import ctypes
import platform
import subprocess

import pytest

from compiler.driver import emit
from compiler.machine import AVX2, MACHINES, NEON
from tests.compiler.codegen.test_statements import staged_kernel
from tests.tools import require
from tuner.building.toolchain import BuildError, build_command, build_library, clang_command, link_command
from tuner.targets.cpu.host import host_machine

SOURCES = {
    "half.h": "float half(float);",
    "half.c": "float half(float x) { return x / 2; }",
    "main.c": '#include "half.h"\nint answer(int x) { return half(__builtin_powf(x, x)); }',
}
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
linux_only = pytest.mark.skipif(platform.system() != "Linux", reason="reads ELF files")


@pytest.mark.parametrize("compiler", [None, "gcc"])
def test_several_files_become_a_library_that_may_call_libm(tmp_path, compiler):
    output = tmp_path / "it's a $library.so"
    build_library(SOURCES, output, host_machine(), compiler and require(compiler))
    assert ctypes.CDLL(output).answer(4) == 128
    assert list(tmp_path.iterdir()) == [output]


def test_the_command_does_the_same(tmp_path):
    subprocess.run(build_command(SOURCES, tmp_path / "k.so", host_machine(), tmp_path), check=True)
    assert ctypes.CDLL(tmp_path / "k.so").answer(4) == 128


@linux_only
def test_a_library_loads_in_a_program_without_libm(tmp_path):
    build_library(SOURCES, tmp_path / "k.so", host_machine())
    main = '#include <dlfcn.h>\nint main(void) { return dlopen("./k.so", RTLD_NOW) == 0; }'
    subprocess.run([require("gcc"), "-xc", "-", "-o", "main", "-ldl"], input=main, text=True, cwd=tmp_path, check=True)
    assert subprocess.run(["./main"], cwd=tmp_path).returncode == 0


@linux_only
@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_any_machine_can_be_built_for(tmp_path, machine):
    build_library({"k.c": emit(staged_kernel(2, 5), machine).source}, tmp_path / "k.so", machine)
    binary = (tmp_path / "k.so").read_bytes()
    assert binary[18] == ELF_MACHINES[machine.architecture] and b"__aarch64_" not in binary


@pytest.mark.parametrize("machine", [AVX2, NEON], ids=["intel", "arm"])
def test_the_commands_for_macos_make_a_mach_o_library(tmp_path, machine):
    code = emit(staged_kernel(2, 5), machine)
    (tmp_path / "k.c").write_text(code.source + "float sine(float x) { return __builtin_sinf(x); }")
    compile = [*clang_command(machine, "macos"), "-Wall", "-Werror", "-c", "k.c"]
    for command in (compile, link_command(["k.o"], tmp_path / "k.so", machine, tmp_path, "macos")):
        subprocess.run(command, cwd=tmp_path, check=True)
    binary = (tmp_path / "k.so").read_bytes()
    assert binary[:4] == b"\xcf\xfa\xed\xfe" and f"_{code.manifest['symbol']}_run".encode() in binary


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("int f(void) { return missing; }", {}, "undeclared identifier 'missing'"),
        ("", {"compiler": "no-such-compiler"}, "no-such-compiler.*not found"),
        ("", {"compiler": "sh -c 'sleep 30'", "timeout": 0.1}, "more than 0.2 seconds"),  # for two files
    ],
)
def test_a_failure_names_its_cause(tmp_path, source, options, message):
    with pytest.raises(BuildError, match=message):
        build_library({"k.c": source, "other.c": ""}, tmp_path / "k.so", host_machine(), **options)
