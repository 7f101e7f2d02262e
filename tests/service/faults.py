"""Kill the server, its searches, two workers and PostgreSQL at random during real jobs. Nothing may be lost.

python -m tests.service.faults --kills 50 --jobs 20
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import select

import tilewright
from db import tables
from db.database import Database
from tests.postgres import Postgres, free_port
from tests.service.processes import Server, Worker, alive, eventually

VICTIMS = ("server", "search", "worker", "postgres")
PATIENCE_SECONDS = 180  # with no progress at all, after which the run has failed


@dataclass
class Report:
    kills: list[str] = field(default_factory=list)
    trials: int = 0
    longest_pause: float = 0.0  # from a kill to the next committed trial or ended job


class Deployment:
    def __init__(self, stack, folder):
        self.postgres, address = stack.enter_context(Postgres()), f"127.0.0.1:{free_port()}"
        self.server = stack.enter_context(
            Server(folder / "server", "--cluster", address, database_url=self.postgres.url)
        )
        self.workers = [stack.enter_context(Worker(folder / f"worker-{n}", address)) for n in range(2)]
        self.database = stack.enter_context(closing(Database(self.postgres.url)))
        self.processes = set()  # every one that was ever seen

    def note_processes(self):
        for member in (self.server, *self.workers):
            self.processes.update(member.descendants())

    def kill(self, victim, chance):
        self.note_processes()
        match victim:
            case "server" | "worker":
                member = self.server if victim == "server" else chance.choice(self.workers)
                member.stop(kill=True)
                member.start()
            case "search":
                with suppress(psutil.NoSuchProcess):
                    chance.choice(eventually(self.server.searchers)).kill()
            case "postgres":
                self.postgres.crash()
                self.postgres.start()

    def trials(self):
        with self.database.read() as session:
            return set(session.execute(select(tables.Trial.job_id, tables.Trial.number, tables.Trial.source_digest)))

    def progress(self):
        """From 0 to 1, which it reaches only when every job has ended."""
        with self.database.read() as session:
            jobs = session.scalars(select(tables.Job)).all()
        return sum(j.trials_done / (j.max_trials + 1) if j.state in tables.UNFINISHED else 1 for j in jobs) / len(jobs)

    def advance(self):
        before = self.progress()
        eventually(lambda: before == 1 or self.progress() > before, PATIENCE_SECONDS)


def run(folder, kills, jobs, trials, seed, say=lambda line: None):
    chance, report, seen = random.Random(seed), Report(), set()
    victims = [victim for _ in range(kills) for victim in chance.sample(VICTIMS, len(VICTIMS))][:kills]
    with ExitStack() as stack:
        deployment = Deployment(stack, folder)
        sizes = [{"M": 24 + number, "K": chance.randint(24, 72), "N": chance.randint(24, 72)} for number in range(jobs)]
        accepted = [
            deployment.server.client.submit(operator="matmul", params=p, trials=trials, threads=1) for p in sizes
        ]
        for number, victim in enumerate(victims):
            while deployment.progress() < 0.8 * (number + 0.1) / kills:  # spreads the kills over the work
                deployment.advance()
            time.sleep(chance.uniform(0, 0.3))
            assert deployment.progress() < 1, "the jobs ended before the kills did: give them more trials"
            seen |= deployment.trials()
            killed_at = time.monotonic()
            deployment.kill(victim, chance)
            report.kills.append(victim)
            if chance.random() < 0.75:  # or else the next kill may fall during the recovery
                deployment.advance()
                report.longest_pause = max(report.longest_pause, time.monotonic() - killed_at)
            later = time.monotonic() - killed_at
            say(f"kill {number + 1}: {victim}; {deployment.progress():.0%} done {later:.1f} s later")
        while deployment.progress() < 1:
            deployment.advance()
        assert seen <= deployment.trials(), "a committed trial was lost"
        report.trials = sum(check(deployment.server.client, job) for job in accepted)
        deployment.note_processes()
    eventually(lambda: not alive(deployment.processes), 10)
    return report


def check(client, accepted):
    job, trials = client.job(accepted), list(client.items(f"jobs/{accepted.id}/trials"))
    assert job.state == "succeeded", job
    assert [trial.number for trial in trials] == list(range(1, job.trials_done + 1)), job
    assert len({trial.source_digest for trial in trials}) == len(trials), f"job {job.id} measured a source twice"
    assert len(trials) == job.trials if job.stopped == "trials" else len(trials) <= job.trials, job
    assert all(trial.state == "succeeded" for trial in trials), f"job {job.id} blamed a kill on a candidate"
    a, b = (np.random.default_rng(0).standard_normal(tensor.shape, np.float32) for tensor in job.inputs)
    np.testing.assert_allclose(tilewright.load(client.bundle(job.kernel_id))(a, b), a @ b, atol=1e-3)
    return len(trials)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"kills": 50, "jobs": 20, "trials": 40, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"Logs go under {folder}")
    done = run(folder, **vars(parser.parse_args()), say=lambda line: print(line, flush=True))
    print(f"Nothing lost: {done.trials} trials through these kills: {dict(Counter(done.kills))}.")
    print(f"The longest time from a kill to any further progress was {done.longest_pause:.1f} s.")
