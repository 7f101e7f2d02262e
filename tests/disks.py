"""Small real disks, for tests of what happens when one fills."""

import errno
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def small_disk(megabytes):
    """A folder that holds only so much. PostgreSQL's user can reach it, which it cannot in pytest's own folders."""
    with tempfile.TemporaryDirectory(prefix="disk-") as folder:
        command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("this user may not mount a tmpfs")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def used(disk):
    return shutil.disk_usage(disk).used


def fill(disk):
    """Take every byte that is left, as another program might."""
    with pytest.raises(OSError) as raised, (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    assert raised.value.errno == errno.ENOSPC
