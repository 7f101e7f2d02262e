"""A real PostgreSQL of the tests' own, on loopback. `python -m tests.postgres COMMAND…` runs a command beside one."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

VARIABLE = "TEST_POSTGRES_URL"


def programs():
    """The folder of PostgreSQL's server programs, which Debian keeps off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def new_database(url):
    """The URL of an empty database on the same server."""
    import psycopg

    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


class Postgres:
    def __enter__(self):
        self._folder, port = Path(tempfile.mkdtemp(prefix="postgres-")), free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username=tilewright", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        with (self._folder / "data/postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\nfsync = off\n"
            )
        self.url = f"postgresql://tilewright@127.0.0.1:{port}/postgres"
        self.start()
        return self

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log")

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL, check=True)


if __name__ == "__main__":
    with Postgres() as postgres:
        status = subprocess.call(sys.argv[1:], env=os.environ | {VARIABLE: postgres.url})
    sys.exit(status)
