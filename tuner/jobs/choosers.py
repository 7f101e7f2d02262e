"""Making the cost model's first choice for many kernels at once. That is pure Python, so it takes a process a core."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from tilewright import available_cores
from tuner.jobs.first_choices import Lowered, first_choices
from tuner.jobs.kernel import few_collections
from tuner.processes.rpc import Child
from tuner.processes.stopping import POLL_SECONDS, Stop
from tuner.records import Device, KernelTask, Trial

Question = tuple[KernelTask, list[Trial]]  # with the best of similar shapes
Choices = dict[Future[Lowered | None], int]  # each with its kernel's number

_MOST_PROCESSES = 8
_FEWEST_KERNELS = 3  # for fewer, starting the processes costs more than it saves


class Choosers:
    def __init__(self, device: Device, seed: int) -> None:
        self._arguments, self._children = (device, seed), dict[int, Child]()
        self._threads = ThreadPoolExecutor(min(available_cores(), _MOST_PROCESSES))  # each keeps a process of its own

    def choose(self, questions: Mapping[int, Question]) -> Choices:
        if len(questions) < _FEWEST_KERNELS:
            return {}
        return {self._threads.submit(self._ask, question): number for number, question in questions.items()}

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for child in self._children.values():
            child.end()

    def _ask(self, question: Question) -> Lowered | None:
        if (thread := threading.get_ident()) not in self._children:
            self._children[thread] = Child(f"{__name__}:chooser", *self._arguments)
        choice: Lowered | None = self._children[thread].call(question)
        return choice


def as_made(choices: Choices, stop: Stop) -> Iterator[tuple[int, Lowered]]:
    """Each choice as soon as it is made. One that failed is left out, and is then made again by the job itself."""
    pending = set(choices)
    while pending and not stop():
        done, pending = wait(pending, POLL_SECONDS, FIRST_COMPLETED)
        yield from ((choices[each], choice) for each in done if not each.exception() and (choice := each.result()))


@contextmanager
def chooser(device: Device, seed: int) -> Iterator[Callable[[Question], Lowered | None]]:
    """The entry of a child process."""
    with few_collections():
        yield lambda question: next(first_choices(question[0], device, seed, question[1]), None)
