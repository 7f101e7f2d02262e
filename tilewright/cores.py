"""How many cores this process may keep busy. The C runtime counts them in the same way."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def available_cores() -> int:
    """The cores that CPU affinity allows, or fewer under a cgroup quota, which is rounded up."""
    if sys.platform == "linux":
        return min([len(os.sched_getaffinity(0)), *cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])
    return os.cpu_count() or 1


def cgroup_quotas(listing: Path, root: Path) -> Iterator[int]:
    """In cores, the quota of each cgroup (version 1 or 2) in `listing`, and of each one above it."""
    for line in _text(listing).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            if controllers:
                words = [_text(root / "cpu" / level / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
            else:
                words = _text(root / level / "cpu.max").split()
            if words and all(word.isdigit() for word in words):
                yield -(-int(words[0]) // int(words[1]))


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
