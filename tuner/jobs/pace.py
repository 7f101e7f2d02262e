"""How large a search's next batch should be, from how long the earlier ones took."""

from dataclasses import dataclass

_BUILDS_A_CORE = 3
_SHARE_OF_TIME_LEFT = 1 / 3  # so that the search can still act on what a batch finds


@dataclass
class Pace:
    """Only builds run side by side. One process makes the candidates, and a device times one at a time."""

    making: float = 0.0  # seconds for each candidate
    building: float = 0.0  # from handing over a batch's last candidate to its first result
    timing: float = 0.0  # for each result after that

    def note(self, start: float, handed: list[float], answered: list[float]) -> None:
        """Learn from the times at which a batch began, its candidates were handed over, and their results came."""
        if handed and answered:
            self.making, self.building = (handed[-1] - start) / len(handed), max(answered[0] - handed[-1], 0)
        if len(answered) > 1:
            self.timing = (answered[-1] - answered[0]) / (len(answered) - 1)

    def lag(self, count: int) -> float:
        """From handing over the last of so many candidates to their last result."""
        return self.building + self.timing * (count - 1)

    def batch(self, width: int, trials_done: int, seconds_left: float) -> int:
        """At most as many as there have been trials, so that a search learns early, however many cores it has."""
        most, each = min(_BUILDS_A_CORE * width, trials_done + 1), self.making + self.timing
        fitting = max(_SHARE_OF_TIME_LEFT * seconds_left, self.building) / each if each else most
        return int(min(most, max(fitting, min(width, 2))))
