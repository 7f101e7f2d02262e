"""Which targets and devices can be served."""

from collections.abc import Sequence

from db.tables import Worker


def serving(online: Sequence[Worker], target: str, kind: str | None = None) -> list[Worker]:
    """The workers that can serve a job, sorted by kind of device as the supervisor sorts them."""
    host = kind and kind.partition("@")[0]
    matches = (worker for worker in online if worker.target == target and host in (None, worker.device_kind))
    return sorted(matches, key=lambda worker: worker.device_kind)


def unavailable(
    online: Sequence[Worker], target: str, kind: str | None = None, lacking: str | None = None
) -> str | None:
    """The reason why no worker can serve a job, or `None`. `lacking` is what this machine lacks for it."""
    if serving(online, target, kind):
        return None
    others = ", ".join(sorted({worker.device_kind for worker in serving(online, target)}))
    wanted = f"no worker has a{'n' * (target[0] == 'o')} {target} device" + (f" of kind {kind}" if kind else "")
    return f"{wanted}; the kinds at hand are {others}" if others else ": ".join(filter(None, [wanted, lacking]))


def waiting_for(online: Sequence[Worker], target: str, kind: str | None) -> str | None:
    reason = unavailable(online, target, kind)
    return reason and f"a {target} worker: {reason}"
