"""Processes that run the compiler for the server, which would otherwise stall every poll while it held the GIL.

No clock limits an answer: the compiler's limits count sizes, so whether a request is accepted never depends on load.
"""

import logging
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, TypeVar

from service import logs
from service.analysis import definitions
from service.errors import Refusal, refusing
from service.settings import Settings
from tuner.processes.rpc import Child, ChildDied

PROCESSES = 2  # for definitions; as many again may be reading models
REMEMBERED = 256

T = TypeVar("T")

log = logging.getLogger(__name__)


class Analysts:
    """Each method calls `function(*arguments)` in another process and waits. What goes wrong is raised as `Refusal`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._threads = ThreadPoolExecutor(PROCESSES, "analyst")  # each keeps a process of its own
        self._thread_state = threading.local()
        self._new_process_slots = threading.Semaphore(PROCESSES)
        self._children: set[Child] = set()
        self._is_closed = False
        self._recall = lru_cache(REMEMBERED)(lambda question: self.ask(pickle.loads(question)))

    def warm_up(self) -> None:
        self._threads.submit(self._ask_kept_child, definitions.library)  # which has the process import the compiler

    def ask(self, function: Callable[..., T], *arguments: object) -> T:
        answer: T = self._threads.submit(self._ask_kept_child, partial(function, *arguments)).result()
        return answer

    def recall(self, function: Callable[..., T], *arguments: object) -> T:
        """Like `ask`, but a recent answer to the same question will do."""
        answer: T = self._recall(pickle.dumps(partial(function, *arguments)))
        return answer

    def ask_new_process(self, function: Callable[..., T], *arguments: object) -> T:
        """For work that takes much memory, which only a process's exit is sure to give back."""
        with self._new_process_slots:
            child = self._start()
            try:
                answer: T = child.call(partial(function, *arguments))
            except ChildDied as death:
                raise Refusal(500, f"the compiler's process {death}") from None
            finally:
                self._children.discard(child)
                child.end()
        return answer

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in list(self._children):
            child.end()

    def _start(self) -> Child:
        if self._is_closed:
            raise Refusal(503, "the server is stopping")
        self._children.add(child := Child(f"{__name__}:analyst", self._settings))
        return child

    def _kept_child(self) -> Child:
        if getattr(self._thread_state, "child", None) not in self._children:
            self._thread_state.child = self._start()
        child: Child = self._thread_state.child
        return child

    def _ask_kept_child(self, question: Callable[[], object], tries: int = 2) -> Any:
        child = self._kept_child()
        try:
            return child.call(question)
        except ChildDied as death:
            self._children.discard(child)
            if tries > 1:  # it may have been killed while it was idle
                return self._ask_kept_child(question, tries - 1)
            raise Refusal(500, f"the compiler's process {death}") from None


@contextmanager
def analyst(settings: Settings) -> Iterator[Callable[[Callable[[], object]], object]]:
    """The entry of an analyst process."""
    logs.configure(settings)

    def answer(question: Callable[[], object]) -> object:
        try:
            with refusing():
                return question()
        except Refusal:
            raise
        except Exception as error:
            log.exception("the compiler failed")
            raise Refusal(500, f"a fault in the compiler: {error!r}") from None

    yield answer
