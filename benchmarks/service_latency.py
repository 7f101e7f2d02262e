"""How quickly a server with a long history answers polls and lookups, and how long a job takes to load its history.

python -m benchmarks.service_latency [--postgres]
"""

import argparse
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psutil

import compiler
from db import history, tables
from db.database import Database
from service.jobs import conversions
from tests.postgres import Postgres
from tests.service.processes import Server
from tests.service.seeding import seed
from tuner.targets.cpu.host import cpu_name

LOOKUP = {"operator": "matmul", "params": {"M": 64, "K": 64, "N": 64}}
_IN_A_ROW = 1000


def ask(http: httpx.Client, kind: str, job: int) -> httpx.Response:
    return http.get(f"/v1/jobs/{job}") if kind == "poll" else http.post("/v1/kernels/lookup", json=LOOKUP)


def poll(url: str, number: int, jobs: range, start: float, options: argparse.Namespace) -> list[tuple[str, float]]:
    """One client. A request is timed from when it was due, so that a stall counts against those it delays too."""
    chance, times = random.Random(number), []
    with httpx.Client(base_url=url) as http:
        http.get("/healthz")
        for tick in range(int(options.seconds * options.rate)):
            due = start + (tick + number / options.clients) / options.rate
            time.sleep(max(due - time.perf_counter(), 0))
            kind = chance.choice(["poll", "lookup"])
            reply = ask(http, kind, chance.choice(jobs))
            times.append((kind, time.perf_counter() - due))
            reply.raise_for_status()
    return times


def time_each_request(server: Server, jobs: range) -> None:
    """The server's own processor time, for one client that asks again as soon as it is answered."""
    process, chance = psutil.Process(server.process.pid), random.Random(0)
    for kind in ("poll", "lookup"):
        before = sum(process.cpu_times()[:2])
        for _ in range(_IN_A_ROW):
            ask(server.http, kind, chance.choice(jobs)).raise_for_status()
        print(f"{kind:<8} costs the server {(sum(process.cpu_times()[:2]) - before) / _IN_A_ROW * 1e3:.2f} ms")


def time_history(database: Database, job_id: int) -> None:
    with database.read() as session:
        job, start = session.get_one(tables.Job, job_id), time.perf_counter()
        known, _ = conversions.history_of(session, tables.Search.of(job))
    rows = f"{len(known.earlier)} earlier trials and {len(known.training)} of at most {history.TRAINING} for training"
    print(f"history  {(time.perf_counter() - start) * 1e3:.0f} ms for {rows}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"jobs": 100_000, "trials": 1_000_000, "clients": 20, "rate": 5, "seconds": 30}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL, and use it in place of SQLite")
    parser.add_argument("--searching", action="store_true", help="keep a search running meanwhile")
    options = parser.parse_args()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(Postgres()).url if options.postgres else f"sqlite:///{home}/bench.db"
        server = stack.enter_context(Server(home, database_url=url))
        database = stack.enter_context(closing(Database(url)))
        first = server.client.wait(server.client.submit(**LOOKUP, trials=0))
        jobs = seed(database, options.jobs, options.trials // options.jobs, dict(first.device), compiler.VERSION)
        if options.searching:
            server.client.submit(operator="conv2d", seconds=options.seconds + 10)
        print(f"{cpu_name()}; {url.partition(':')[0]} with {options.jobs:,} jobs and {options.trials:,} trials")
        print(f"{options.clients} clients, each asking {options.rate} times a second for {options.seconds} s")
        start = time.perf_counter() + 3  # once every client has connected
        with ThreadPoolExecutor(options.clients) as pool:
            results = list(pool.map(lambda n: poll(server.url, n, jobs, start, options), range(options.clients)))
        for kind in ("poll", "lookup"):
            times = [seconds * 1e3 for client in results for asked, seconds in client if asked == kind]
            cuts = statistics.quantiles(times, n=100, method="inclusive")
            print(f"{kind:<8} median {cuts[49]:.1f} ms, 99th percentile {cuts[98]:.1f} ms, worst {max(times):.1f} ms")
        time_each_request(server, jobs)
        time_history(database, jobs[-1])


if __name__ == "__main__":
    main()
