"""Servers and workers as real processes."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tilewright import Client

CHECKOUT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-P", "-m", "service.cli"]


def environment(home, **settings):
    ours = {
        f"TILEWRIGHT_{name.upper()}": str(value) for name, value in {"home": home, "targets": "cpu", **settings}.items()
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TILEWRIGHT_")}
    return inherited | ours | {"PYTHONPATH": str(CHECKOUT)}


def eventually(condition, seconds=60):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return value


def alive(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
    return running


class Worker:
    """`tilewright worker`."""

    def __init__(self, home, address):
        self.home, self._address = Path(home), address

    def start(self):
        self.home.mkdir(parents=True, exist_ok=True)
        command = [*COMMAND, "worker", self._address, "--host", "127.0.0.1"]
        with (self.home / "worker.log").open("a") as log:
            self.process = subprocess.Popen(command, env=environment(self.home), stderr=log)
        return self

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, kill=False):
        self.process.kill() if kill else self.process.terminate()
        return self.process.wait(30)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Server:
    """`tilewright serve` on a free loopback port. If `scripted`, a script stands in for the tuner."""

    def __init__(self, home, *arguments, scripted=False, **settings):
        self.home, self.log = Path(home), Path(home) / "server.log"
        self._environment = environment(home, **{"warm_searches": 1, "host": "127.0.0.1", "port": 0} | settings)
        self._command = [*COMMAND[:-1], "tests.service.scripted"] if scripted else [*COMMAND, "serve", *arguments]

    def start(self):
        self.home.mkdir(parents=True, exist_ok=True)
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        greeting = self.process.stdout.readline()
        assert "serving at" in greeting, self.log.read_text()
        self.url = greeting.split()[-1]
        self.client, self.http = Client(self.url), httpx.Client(base_url=self.url, timeout=60)
        self.http.get("/healthz")
        return self

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def searchers(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                found += [child] if any(word.endswith(":searcher") for word in child.cmdline()) else []
        return found

    def stop(self, kill=False):
        self.process.kill() if kill else self.process.terminate()
        self.process.communicate(timeout=30)
        self.client.close()
        self.http.close()
        return self.process.returncode

    __enter__ = start

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.stop()
