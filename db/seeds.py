"""The trials from which a search starts: the winners of the same formula at other sizes, or on other devices.

A *span* is the least and the greatest value of an extent, which are equal if it is fixed.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle
from math import inf, log1p
from typing import Any, NamedTuple

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from db.tables import Kernel, Search, Trial

SEEDS = 8
RELATIVES = 500  # how many of the latest keys with the same formula are considered
RECENT_TRIALS = 2000  # of a relative whose sizes vary, among which each box's winner is looked for
_STATIONS = (0.5, 0, 1, 0.25, 0.75)  # the places along a search's ranges, on a log scale, that get a seed in turn

Span = tuple[int, int]


class Seed(NamedTuple):
    trial: Trial
    box: dict[str, Span]  # the values of the search's own sizes that it was tuned for, as far as the shapes tell


def seeds(session: Session, search: Search) -> list[Seed]:
    """Nearest in shape first, and this kind of device first. If the search's sizes vary, from all over their ranges.

    The compiler's version is part of a key, so the winners of earlier versions are among these.
    """
    ours, found = _spans(search.subject["params"]), []
    for relative in _nearest_first(_relatives(session, search), search):
        if _spans(relative.params):
            winners = _winners_of_boxes(session, relative, search.subject)
            found += winners if ours else winners[:1]
        else:
            best = select(Trial).where(Trial.key == relative.key, Trial.cost.is_not(None)).order_by(Trial.cost)
            found += [Seed(trial, _our_box(search.subject, relative, {})) for trial in session.scalars(best.limit(1))]
        if len(found) >= SEEDS:
            break
    return found[: 2 * SEEDS]


def _relatives(session: Session, search: Search) -> Sequence[Any]:
    job = search.job
    return session.execute(
        select(Kernel.key, Kernel.sizes, Kernel.device_kind, Kernel.params, Kernel.inputs, Kernel.outputs)
        .where(Kernel.family == search.subject["family"], Kernel.target == job.target, Kernel.best_for != search.key)
        .where(true() if job.rewrites else ~Kernel.rewrites)
        .order_by(Kernel.id.desc())
        .limit(RELATIVES)
    ).all()


def _nearest_first(relatives: Sequence[Any], search: Search) -> Iterator[Any]:
    def ranked(station: float) -> list[Any]:
        at = [low + station * (high - low) for low, high in map(_log_span, search.subject["sizes"])]
        return sorted(relatives, key=lambda row: (_distance(at, row.sizes), row.device_kind != search.job.device_kind))

    rankings = [iter(ranked(station)) for station in (_STATIONS if _spans(search.subject["params"]) else [0])]
    taken: set[str] = set()
    for ranking in cycle(rankings):
        if (relative := next((row for row in ranking if row.key not in taken), None)) is None:
            return
        taken.add(relative.key)
        yield relative


def _winners_of_boxes(session: Session, relative: Any, subject: dict[str, Any]) -> list[Seed]:
    """Costs compare only within a box. Those nearest to the search's sizes come first, and then the narrowest."""
    whole = _spans(relative.params)
    recent = select(Trial.id, Trial.cost, Trial.box).where(Trial.key == relative.key, Trial.cost.is_not(None))
    rows = session.execute(recent.order_by(Trial.id.desc()).limit(RECENT_TRIALS))
    winners = {
        tuple((low, high) for low, high in row.box or whole.values()): row.id
        for row in sorted(rows, key=lambda row: -row.cost)
    }
    boxes = {id: dict(zip(whole, box, strict=True)) for box, id in winners.items()}

    def remoteness(trial: Trial) -> tuple[float, float]:
        pairs = _paired(subject, relative, boxes[trial.id])
        gap = sum(_gap(_log_span(ours), _log_span(theirs)) for _, ours, theirs in pairs)
        return gap, sum(high - low for low, high in map(_log_span, boxes[trial.id].values()))

    trials = session.scalars(select(Trial).where(Trial.id.in_(boxes)))
    plain = [trial for trial in trials if all(step["op"] != "when" for step in trial.schedule)]
    return [Seed(trial, _our_box(subject, relative, boxes[trial.id])) for trial in sorted(plain, key=remoteness)]


def _our_box(subject: dict[str, Any], relative: Any, box: dict[str, Span]) -> dict[str, Span]:
    return {extent: theirs for extent, _, theirs in _paired(subject, relative, box) if isinstance(extent, str)}


def _paired(subject: dict[str, Any], relative: Any, box: dict[str, Span]) -> Iterator[tuple[Any, Span, Span]]:
    """Each extent of the search's arguments that is a number or a bare size, with its span and the relative's."""
    spans = _spans(subject["params"]), box
    for ours, theirs in zip(subject["inputs"] + subject["outputs"], relative.inputs + relative.outputs, strict=False):
        for extents in zip(ours["shape"], theirs["shape"], strict=False):
            a, b = ((e, e) if isinstance(e, int) else known.get(e) for e, known in zip(extents, spans, strict=True))
            if a and b:
                yield extents[0], a, b


def _spans(params: dict[str, Any]) -> dict[str, Span]:
    return {name: (value["min"], value["max"]) for name, value in params.items() if isinstance(value, dict)}


def _log_span(extent: int | Sequence[int]) -> tuple[float, float]:
    low, high = (extent, extent) if isinstance(extent, int) else extent
    return log1p(max(low, 0)), log1p(max(high, 0))


def _gap(a: tuple[float, float], b: tuple[float, float]) -> float:
    return max(a[0] - b[1], b[0] - a[1], 0)


def _distance(at: Sequence[float], extents: Sequence[Any]) -> float:
    if len(at) != len(extents):
        return inf
    return sum(_gap((place, place), _log_span(extent)) for place, extent in zip(at, extents, strict=True))
