"""Processes that run the compiler for the server, which would otherwise stall every poll while it held the GIL."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from service.errors import Refusal
from service.settings import Settings
from tuner.processes.rpc import Child, ChildDied
from tuner.records import Step

PROCESSES = 2
TIMEOUT_SECONDS = 30
REMEMBERED = 256


@dataclass(frozen=True)
class Analysis:
    subject: dict[str, Any]  # the columns of db.tables.Subject
    schedule: list[Step] | None = None
    start: list[Step] | None = None
    stages: str = ""
    compiler_version: int = 0


class Analysts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._threads = ThreadPoolExecutor(PROCESSES, "analyst")
        self._own = threading.local()
        self._children: set[Child] = set()
        self._answers: dict[bytes, Any] = {}  # the most recently used last

    def warm_up(self) -> None:
        self._threads.submit(self._child)

    async def ask(self, name: str, *arguments: object, remember: bool = True) -> Any:
        """Call a function of `service.analysis.definitions`."""
        question = (name, arguments)
        key = pickle.dumps(question) if remember else b""
        if key in self._answers:
            answer = self._answers.pop(key)
        else:
            answer = await asyncio.wrap_future(self._threads.submit(self._ask, question))
        if remember:
            self._answers[key] = answer
            if len(self._answers) > REMEMBERED:
                del self._answers[next(iter(self._answers))]
        return answer

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for child in self._children:
            child.end()

    def _child(self) -> Child:
        if getattr(self._own, "child", None) not in self._children:
            self._own.child = Child("service.analysis.definitions:analyst", self._settings)
            self._own.child.receive()
            self._children.add(self._own.child)
        child: Child = self._own.child
        return child

    def _ask(self, question: object, tries: int = 2) -> object:
        try:
            child = self._child()
            child.send(question)
            if not child.connection.poll(TIMEOUT_SECONDS):
                self._children.remove(child)
                child.end()
                raise Refusal(422, f"compiling this passes the limit of {TIMEOUT_SECONDS} seconds")
            answer = child.receive()
        except ChildDied as death:
            self._children.discard(self._own.child)
            if tries > 1:  # it may have been killed while it was idle
                return self._ask(question, tries - 1)
            raise Refusal(500, f"the compiler's process {death}") from None
        if isinstance(answer, Refusal):
            raise answer
        return answer
