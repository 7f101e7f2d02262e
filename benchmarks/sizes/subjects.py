"""What is tuned for a range, and the sizes at which it is then timed."""

from dataclasses import dataclass, field
from random import Random

POINTS = 20


@dataclass(frozen=True)
class Ranged:
    title: str
    operator: str | None  # none for the model
    ranges: dict[str, tuple[int, int]]
    seconds: float  # of tuning
    fixed: dict[str, int | float] = field(default_factory=dict)

    @property
    def params(self) -> dict[str, object]:
        """As the command line takes them."""
        return {**self.fixed, **{name: f"{low}..{high}" for name, (low, high) in self.ranges.items()}}

    def points(self, count: int = POINTS) -> list[dict[str, int]]:
        """Every size in a range is as likely as any other, and every run draws the same."""
        rng = Random(0)
        return [{name: rng.randint(*ends) for name, ends in self.ranges.items()} for _ in range(count)]


_WINDOW: dict[str, int | float] = {"N": 1, "C": 64, "K": 64, "R": 3, "S": 3, "P": 1, "T": 1}
SUBJECTS = {
    "dense": Ranged("dense, 768→3072", "dense", {"M": (1, 512)}, 60, {"K": 768, "N": 3072}),
    "softmax": Ranged("softmax", "softmax", {"M": (1, 2048), "N": (1, 1024)}, 60),
    "attention": Ranged("attention, 12 heads of 64", "attention", {"L": (1, 1024)}, 60, {"B": 12, "D": 64}),
    "conv": Ranged("3×3 conv, 64→64", "conv2d", {"H": (8, 128), "W": (8, 128)}, 60, _WINDOW),
    "minilm": Ranged("MiniLM", None, {"batch_size": (1, 8), "sequence_length": (1, 256)}, 120),
    "minilm-int8": Ranged("MiniLM, quantised", None, {"batch_size": (1, 8), "sequence_length": (1, 256)}, 120),
}
