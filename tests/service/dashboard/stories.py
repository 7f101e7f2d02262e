"""Made-up jobs with what a real search seldom gives: failures, hostile text, and costs in packets."""

from contextlib import closing

from sqlalchemy import update

from db import tables
from db.schema import open_database
from service.settings import Settings
from tests.service.scripted import bundle
from tests.service.seeding import DEVICE, job_columns, seed

MARKUP = '<img src="x" onerror="document.title = 1"><script>document.title = 1</script>'
FORMULAS = ['=HYPERLINK("x","y")', "+1", "-1", "@SUM(A1)", "\t=1", " =1"]

FIRST, SECOND, SIMULATED, HOSTILE = 1, 2, 3, 4  # the ids of jobs, and of their kernels
FILLER = 30

# A number is a cost and a prediction; a pair is a failure's state and message.
_FIRST_TRIALS = [4e-3, 2e-3, ("wrong", "Y[3] is 0, not 6"), 3e-3, ("crashed", "SIGSEGV"), ("crashed", "SIGSEGV"), 5e-4]


def fill(home):
    with closing(open_database(Settings(home=home).database)) as database:
        with database.write(exclusive=True) as session:
            _add(session, FIRST, _FIRST_TRIALS, _steps(4))
            _add(session, SECOND, [1e-3, 2.5e-4], [*_steps(8), {"op": "vectorize", "stage": "Y", "loop": "i.i"}])
            simulator = DEVICE | {"target": "hexagon-sim", "kind": "simulator", "name": "A simulator"}
            _add(session, SIMULATED, [9000, 1200], _steps(4), "packets", simulator)
            _add(
                session,
                HOSTILE,
                [1e-3, *(("build_failed", text) for text in [MARKUP, *FORMULAS])],
                [{"op": MARKUP, "stage": MARKUP}],
                device=DEVICE | {"name": MARKUP},
                name=MARKUP.replace("/", ""),
                definition=f"def f():  # {MARKUP}",
                computation="hostile",
                inputs=[{"name": MARKUP, "dtype": "f32", "shape": [1], "const": False}],
            )
        seed(database, FILLER, 0)


def _steps(factor):
    return [
        {"op": "split", "stage": "Y", "loop": "i", "factor": factor},
        {"op": "parallel", "stage": "Y", "loop": "i.o"},
    ]


def _add(session, id, trials, schedule, unit="seconds", device=DEVICE, **changes):
    costs = [trial for trial in trials if not isinstance(trial, tuple)]
    best, baseline = ({"value": value, "unit": unit, "spread": 0.01} for value in (min(costs), 2 * max(costs)))
    columns = job_columns(64, **{"name": "twice", "label": "twice", "target": device["target"]} | changes)
    placed = {"key": device["kind"] + columns["computation"], "device_kind": device["kind"], "compiler_version": 1}
    shared = {"id": id, "device": device, "threads": 4, "baseline": baseline, **placed}
    subject = {column: columns[column] for column in tables.SUBJECT}
    session.execute(update(tables.Kernel).filter_by(best_for=placed["key"]).values(best_for=None))
    found = {"job_id": id, "cost": best, "schedule": schedule, "bundle": bundle(1), "best_for": placed["key"]}
    session.add(tables.Kernel(**subject, **shared, **found))
    session.add(tables.BestChange(key=placed["key"], kernel_id=id, job_id=id, cost=best))
    session.flush()
    ended = {"state": "succeeded", "stopped": "trials", "trials_done": len(trials), "best": best}
    session.add(tables.Job(**columns, **shared, **ended, kernel_id=id, own_kernel_id=id))
    session.flush()
    for number, trial in enumerate(trials, 1):
        match trial:
            case (state, error):
                found = {"state": state, "error": error}
            case cost:
                found = {"state": "succeeded", "cost": cost, "unit": unit, "spread": 0.01, "predicted": cost}
        steps = _steps(2) if (id, number) == (SECOND, 2) else schedule  # the fastest once, but not delivered
        made = {"source_digest": str(number), "schedule": steps, "choices": {}, "features": []}
        session.add(tables.Trial(job_id=id, number=number, seconds=number / 2, **placed, **found, **made))
