"""A Python for 64-bit Arm that has NumPy and nothing else, to run under QEMU.

python -m tests.arm_python FOLDER  # makes one there, with micromamba and pip; tests find it by TEST_ARM_PYTHON=FOLDER
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.tools import missing, require

VERSION = "3.12"


def command():
    folder = Path(os.environ.get("TEST_ARM_PYTHON") or missing("TEST_ARM_PYTHON is not set: see tests/arm_python.py"))
    system = folder / "aarch64-conda-linux-gnu/sysroot"
    return [require("qemu-aarch64"), "-cpu", "cortex-a53", "-L", system, folder / f"bin/python{VERSION}"]


def create(folder):
    packages = [f"python={VERSION}", "sysroot_linux-aarch64>=2.28", "libstdcxx"]
    conda = ["micromamba", "create", "--quiet", "--yes", "--no-pyc", "--platform", "linux-aarch64", "--prefix", folder]
    subprocess.run([*conda, "--channel", "conda-forge", *packages], check=True)
    wheel = ["--platform", "manylinux_2_28_aarch64", "--python-version", VERSION, "--only-binary", ":all:"]
    site = Path(folder, f"lib/python{VERSION}/site-packages")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wheel, "--target", site, "numpy"], check=True)


if __name__ == "__main__":
    create(sys.argv[1])
