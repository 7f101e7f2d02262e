"""Servers and searches that stop or die."""

import os
from contextlib import closing

import pytest
from sqlalchemy import update

from db import tables
from db.database import Database
from service.jobs.supervisor import DEATHS
from tests.service import faults
from tests.service.processes import Server, alive, eventually
from tests.service.scripted import BASELINE, request


def test_a_job_outlives_a_killed_server_and_then_a_stopped_one(tmp_path):
    with Server(tmp_path, scripted=True) as server:
        kept = server.client.wait(server.client.submit(**request(trials=1)))
        job = server.client.submit(**request("slow", trials=40))
        eventually(lambda: server.client.job(job).trials_done >= 3)
        family = server.descendants()
        server.stop(kill=True)
        eventually(lambda: not alive(family))
        with closing(Database(f"sqlite:///{tmp_path}/tilewright.db")) as database, database.write() as session:
            session.execute(update(tables.Job).values(lease_until=0))  # spares the test the wait
            before = session.get(tables.Job, int(job.id)).trials_done

        server.start()
        eventually(lambda: server.client.job(job).trials_done > before)
        family = server.descendants()
        assert server.stop() == 0 and not alive(family)

        ended = server.start().client.wait(job)
        trials = list(server.client.items(f"jobs/{job.id}/trials"))
        assert ended.state == "succeeded" and ended.seconds_used >= 40 * 0.05
        assert [trial.source_digest for trial in trials] == [f"source {number}" for number in range(1, 41)]
        assert server.client.kernel(kept.kernel_id).is_best
    assert "Traceback" not in server.log.read_text()


def test_searches_that_die_or_hang_are_dealt_with(tmp_path):
    with Server(tmp_path, scripted=True) as server:
        stuck = server.client.submit(**request("hangs"))
        eventually(lambda: server.client.job(stuck).baseline)
        searchers = server.searchers()
        assert server.client.kernel(server.client.cancel(stuck).kernel_id).cost == BASELINE
        job = server.client.wait(server.client.submit(**request("dies")))
        assert (job.state, job.error) == (
            "failed",
            f"the search died {DEATHS} times in a row; it last was killed by SIGKILL",
        )
        eventually(lambda: not alive(searchers))


@pytest.mark.skipif(not os.environ.get("CI"), reason="slow; run it with CI=true, or as python -m tests.service.faults")
def test_random_kills_lose_nothing(tmp_path):
    report = faults.run(tmp_path, kills=4, jobs=2, trials=12, seed=0)
    assert sorted(report.kills) == sorted(faults.VICTIMS) and report.trials > 0
