"""The interface to a GPU's driver. A process uses one device of each target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any

from tilewright.runtime import Library
from tilewright.targets import TARGETS
from tilewright.tensors import Array


class DeviceError(RuntimeError):
    """There is no such device, or a call to its driver failed."""


@dataclass(frozen=True)
class Description:
    name: str
    instructions: str  # a binary runs only on a device that has the same
    multiprocessors: int
    limits: dict[str, int]  # named as the compiler's description of a machine names them


@dataclass(eq=False)
class DeviceObject:
    """Memory or a module on the device. It is freed when this object is collected. A view keeps its `owner` alive."""

    handle: Any
    owner: object = None


Argument = DeviceObject | int  # a kernel takes a number as an integer of 64 bits


@dataclass(frozen=True)
class Function:
    handle: Any
    module: DeviceObject
    most_threads: int
    thread_bytes: int  # of memory that each thread needs beyond its registers


@dataclass(frozen=True)
class ReadyLaunch:
    """Its parameters are the memories at these positions, and then the numbers."""

    function: Function
    blocks: int
    threads: int
    shared_bytes: int
    memories: Sequence[int]
    numbers: Sequence[int]


Starter = Callable[[Sequence[DeviceObject], int], None]  # given all memories, puts some launches on a stream


class Driver(ABC):
    """Work goes onto a stream, where 0 is the device's default. Copies return once they are done."""

    description: Description

    @abstractmethod
    def allocate(self, size: int) -> DeviceObject: ...

    def view(self, memory: DeviceObject, offset: int, size: int) -> DeviceObject:
        """`offset` is a multiple of 4096."""
        return DeviceObject(memory.handle + offset, memory)

    @abstractmethod
    def upload(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None: ...

    @abstractmethod
    def download(self, memory: DeviceObject, offset: int, array: Array, stream: int = 0) -> None: ...

    @abstractmethod
    def load(self, binary: bytes, names: Sequence[str]) -> list[Function]: ...

    @abstractmethod
    def launch(self, launch: ReadyLaunch, arguments: Sequence[Argument], stream: int) -> None: ...

    def starter(self, launches: Sequence[ReadyLaunch], native: Library | None) -> Starter:
        """`native` is the bundle's own code for making launches, if it has any that can run here."""

        def start(memories: Sequence[DeviceObject], stream: int) -> None:
            for each in launches:
                self.launch(each, [*(memories[position] for position in each.memories), *each.numbers], stream)

        return start

    def recorded(self, work: Callable[[int], None]) -> Callable[[int], float]:
        """A function that times so many repeats of the launches that `work` puts on a given stream."""

        def repeat(count: int) -> None:
            for _ in range(count):
                work(0)

        return lambda count: self.seconds(lambda: repeat(count))

    @abstractmethod
    def seconds(self, work: Callable[[], None]) -> float:
        """Between the device's own events, before and after what `work` puts on the default stream."""


@cache
def open_driver(target: str) -> Driver:
    try:
        kind = resolve_name(str(TARGETS[target].driver))
    except ImportError as error:
        raise DeviceError(f"Tilewright's `{target}` extra is not installed ({error})") from None
    driver: Driver = kind()
    return driver
