"""The bench for a device of this machine. It builds candidates in parallel, then checks and times them one by one."""

import errno
import hashlib
import shutil
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from compiler.codegen import Generated
from compiler.rewrites import extra_roundings_of
from tilewright import available_cores
from tilewright.bundle import Bundle
from tuner.building.packaging import make_bundle
from tuner.building.toolchain import BUILD_SECONDS, BuildError, run_build
from tuner.measure.harness import KernelHarness
from tuner.measure.processor_lock import Turn, processor_lock
from tuner.measure.runner import Failure, Runner
from tuner.measure.timing import over_rounds
from tuner.processes import clock
from tuner.processes.nursery import Nursery
from tuner.processes.stopping import POLL_SECONDS, Stop, Stopped
from tuner.records import Candidate, Cost, Device, KernelTask, Measurement, ModelTask, Task, TrialState
from tuner.reference import UncheckableError

# Samples are kept for many tasks, since a model's job goes back and forth among its kernels.
_FEWEST_TASKS, _MOST_TASKS, _SAMPLE_BYTES = 4, 64, 1 << 30
_ROUNDS, _FEWEST_ROUNDS = 9, 3

Build = tuple[bytes | Measurement, int]  # a bundle or why there is none, and the extra_roundings to check it by


class LocalBench(ABC):
    """A `Bench` for one thread at a time. `compiler` is a command such as "gcc", and `folder` is a data folder."""

    harness: type[KernelHarness[Any]]

    def __init__(self, compiler: str | None = None, folder: Path | None = None) -> None:
        self._compiler, self._folder = compiler, folder
        self._sample_folders: list[Path] = []  # the latest used comes last
        self._built_ahead: dict[tuple[str, str], bytes | Measurement] = {}  # by definition and symbol

    @property
    @abstractmethod
    def device(self) -> Device: ...

    @property
    def width(self) -> int:
        return available_cores()

    def measure(
        self, task: Task, candidates: Iterable[Candidate], to_beat: float | None, stop: Stop
    ) -> Iterator[tuple[int, Measurement]]:
        """Raises `UncheckableError` if no kernel for the task could be told from a wrong one."""
        stop, folder = _throttled(stop), self._sample_folder(task)
        with suppress(Stopped), self._emptied_if_full(), self._alone_if_model(task):
            built = self._build_all(task, folder, candidates, stop)
            yield from enumerate(self._trials(task, folder, built, to_beat, stop))

    def prepare(self, work: Iterable[tuple[KernelTask, Candidate]], stop: Stop) -> None:
        """Builds each candidate and works out its reference, on every core. A fault is left for `measure` to meet."""
        _ = self.device
        abandoned, futures, runners = threading.Event(), list[Future[None]](), SimpleQueue[Runner]()
        for number in range(self.width):
            runners.put(Runner(self._nursery.folder, self.harness, f"reference-{number}"))

        def get_ready(task: KernelTask, candidate: Candidate, folder: Path) -> None:
            self._built_ahead[task.source, candidate.code.symbol] = self._build(task, candidate, abandoned.is_set)
            runner = runners.get()
            try:
                self._prepare(task, folder, extra_roundings_of(candidate.schedule), abandoned.is_set, runner)
            finally:
                runners.put(runner)

        self._built_ahead.clear()
        try:
            with suppress(Stopped), ThreadPoolExecutor(self.width) as pool:
                try:
                    futures += (pool.submit(get_ready, *pair, self._sample_folder(pair[0])) for pair in work)
                    wait_for(futures, _throttled(stop))
                finally:
                    abandoned.set()
        finally:
            while not runners.empty():
                runners.get().retire()

    def compare(self, task: Task, bundles: Sequence[bytes], seconds: float, stop: Stop) -> list[Cost | None]:
        """Each cost is the median over the rounds. A slow kernel skips rounds once it has used its share of time."""
        stop, folder, share = _throttled(stop), self._sample_folder(task), seconds / max(len(bundles), 1)
        times: dict[int, list[Cost]] = {position: [] for position in range(len(bundles))}
        used = [0.0] * len(bundles)
        with suppress(Stopped), self._emptied_if_full(), self._alone_if_model(task):
            self._prepare(task, folder, 0, stop)
            for number in range(_ROUNDS):
                allowance = share * (3 if number < _FEWEST_ROUNDS else 1.5)
                included = [position for position in times if used[position] <= allowance]
                with processor_lock(stop, exclusive=True) as turn:
                    watch = self._giving_way(turn, self._runner, stop)
                    for position in included[:: -1 if number % 2 else 1]:
                        start = clock.monotonic()
                        turn.give_way(nullcontext())
                        try:
                            arguments = bundles[position], 0.7 * share / _ROUNDS
                            times[position].append(self._runner.ask(task, folder, "round", arguments, watch))
                        except Failure:
                            del times[position]
                        used[position] += clock.monotonic() - start
        return [over_rounds(times[position]) if times.get(position) else None for position in range(len(bundles))]

    def close(self) -> None:
        if runner := vars(self).pop("_runner", None):
            runner.retire()
        if nursery := vars(self).pop("_nursery", None):
            nursery.close()
        self._sample_folders.clear()

    def __enter__(self) -> "LocalBench":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _nursery(self) -> Nursery:
        return Nursery()

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self._nursery.folder, self.harness)

    @abstractmethod
    def _build_command(self, code: Generated, output: Path) -> list[str]:
        """A command that makes the binary at `output`. It may use the folder that `output` is in."""

    def _sweep(self) -> None:  # noqa: B027
        """Removes what earlier builds have left, at a time when none is running."""

    @contextmanager
    def _emptied_if_full(self) -> Iterator[None]:
        """What a task has left on a full disk would make every later task fail too."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self.close()
            raise

    def _giving_way(self, turn: Turn, runner: Runner, stop: Stop) -> Stop:
        """A `stop` for a request to the runner, which also pauses a long request for the sake of other jobs."""

        def watch() -> bool:
            turn.give_way(self._nursery.paused(runner.pid))
            return stop()

        return watch

    @contextmanager
    def _alone_if_model(self, task: Task) -> Iterator[None]:
        """A model gets a process of its own, so that its memory neither adds to a kernel's nor outlasts its check."""
        retire = self._runner.retire if isinstance(task, ModelTask) else lambda: None
        retire()
        try:
            yield
        finally:
            retire()

    def _build_all(self, task: Task, folder: Path, candidates: Iterable[Candidate], stop: Stop) -> list[Build]:
        """Build every candidate, while the child process works out the reference. Only this thread calls `stop`."""
        _ = self.device  # it is found first: measuring it needs the processor alone, which no build would give up
        self._sweep()
        abandoned, builds = threading.Event(), []
        with ThreadPoolExecutor(self.width) as pool, ThreadPoolExecutor(1) as reference_thread:
            prepare = cache(lambda extra: reference_thread.submit(self._prepare, task, folder, extra, abandoned.is_set))
            try:
                references = [prepare(0)]
                for candidate in candidates:
                    extra_roundings = extra_roundings_of(candidate.schedule)
                    builds.append((pool.submit(self._build, task, candidate, abandoned.is_set), extra_roundings))
                    references.append(prepare(extra_roundings))
                wait_for([*references, *(future for future, _ in builds)], stop)
            finally:
                abandoned.set()
        for reference in references:
            reference.result()
        return [(future.result(), extra_roundings) for future, extra_roundings in builds]

    def _build(self, task: Task, candidate: Candidate, stop: Stop) -> bytes | Measurement:
        if built := self._built_ahead.pop((task.source, candidate.code.symbol), None):
            return built
        with (
            processor_lock(stop, exclusive=False) as turn,
            tempfile.TemporaryDirectory(dir=self._nursery.folder, ignore_cleanup_errors=True) as folder,
        ):
            command = self._build_command(candidate.code, binary := Path(folder, "kernel.bin"))
            try:
                seconds = BUILD_SECONDS * len(candidate.code.units)
                run_build(command, self._nursery, seconds, stop, lambda pid: turn.give_way(self._nursery.paused(pid)))
            except BuildError as error:
                return Measurement(TrialState.build_failed, error=str(error))
            return make_bundle(candidate.code, candidate.schedule, task, binary.read_bytes())

    def _prepare(
        self, task: Task, folder: Path, extra_roundings: int, stop: Stop, runner: Runner | None = None
    ) -> None:
        try:
            with processor_lock(stop, exclusive=False) as turn:
                runner = runner or self._runner
                runner.ask(task, folder, "prepare", (extra_roundings,), self._giving_way(turn, runner, stop))
        except Failure as failure:
            raise UncheckableError(f"the reference could not be worked out: {failure}") from None

    def _trials(
        self, task: Task, folder: Path, builds: list[Build], to_beat: float | None, stop: Stop
    ) -> Iterator[Measurement]:
        for built in builds:
            with processor_lock(stop, exclusive=True) as turn:
                watch = self._giving_way(turn, self._runner, stop)
                result = self._trial(self._runner, task, folder, built, to_beat, watch)
            yield result

    def _trial(
        self, runner: Runner, task: Task, folder: Path, built: Build, to_beat: float | None, stop: Stop
    ) -> Measurement:
        bundle, extra_roundings = built
        if isinstance(bundle, Measurement):
            return bundle
        try:
            result: Measurement = runner.ask(task, folder, "trial", (bundle, extra_roundings, to_beat), stop)
        except Failure as failure:
            return Measurement(failure.state, error=str(failure))
        if result.state is TrialState.succeeded:
            noted = Bundle.read(bundle).updated(**result.findings).to_bytes() if result.findings else bundle
            return replace(result, bundle=noted)
        runner.retire()  # a wrong kernel may have written anywhere
        return result

    def _sample_folder(self, task: Task) -> Path:
        if not self._nursery.folder.exists():  # systems sweep the temporary folder, and a worker may idle for weeks
            self.close()
        folder = self._nursery.folder / hashlib.sha256(_computation(task).encode()).hexdigest()[:32]
        folder.mkdir(exist_ok=True)
        kept = self._sample_folders = [*(other for other in self._sample_folders if other != folder), folder]
        sizes = list(map(_folder_bytes, kept))
        while len(kept) > _MOST_TASKS or (len(kept) > _FEWEST_TASKS and sum(sizes[-len(kept) :]) > _SAMPLE_BYTES):
            shutil.rmtree(kept.pop(0))
        return folder


def _folder_bytes(folder: Path) -> int:
    total = 0
    for file in folder.iterdir():
        with suppress(FileNotFoundError):  # a draft that another process has just renamed
            total += file.stat().st_size
    return total


def _computation(task: Task) -> str:
    """Tasks for which this is equal can share their samples."""
    if isinstance(task, ModelTask):
        return repr((task.onnx.sha256, task.params, task.weights.sha256))
    assert isinstance(task, KernelTask)
    return repr(task.whole_program())


def wait_for(futures: list[Future[Any]], stop: Stop) -> None:
    while wait(futures, POLL_SECONDS).not_done:
        if stop():
            raise Stopped


def _throttled(stop: Stop) -> Stop:
    """`stop` may be a database query, and a wait for the processor lock would ask it far too often."""
    asked, answer = -POLL_SECONDS, False

    def ask() -> bool:
        nonlocal asked, answer
        if not answer and time.monotonic() - asked >= POLL_SECONDS / 2:
            asked, answer = time.monotonic(), stop()
        return answer

    return ask
