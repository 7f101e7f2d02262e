"""Trees that learn the analytic model's error from trials. They are refitted from rows, and never stored."""

from collections.abc import Sequence
from math import log

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor

Row = tuple[list[float], float]  # features, and the measured cost

_FEWEST_ROWS = 3
_TREES = 24


class LearnedModel:
    """Two forests: one fitted once, on other jobs, and one on what that still gets wrong about this job."""

    def __init__(self, others: Sequence[Row], seed: int) -> None:
        self._others, self._seed = others, seed
        self._general: dict[int, ExtraTreesRegressor | None] = {}
        self._own: ExtraTreesRegressor | None = None

    def fit(self, own: Sequence[Row]) -> None:
        if len(own) >= _FEWEST_ROWS:
            table = np.array([row for row, _ in own])
            self._own = self._forest(table, np.log([cost for _, cost in own]) - self._prior(table))

    def predict(self, rows: Sequence[list[float]]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The logarithm of each cost, and how far the trees disagree about it."""
        table = np.array(rows)
        if self._own is None:
            return self._prior(table), np.zeros(len(rows))
        narrow = table.astype(np.float32)
        votes = np.array([tree.predict(narrow, check_input=False) for tree in self._own.estimators_])
        return self._prior(table) + votes.mean(axis=0), votes.std(axis=0)

    def _prior(self, table: NDArray[np.float64]) -> NDArray[np.float64]:
        width = table.shape[1]
        if width not in self._general:
            usable = [(row, log(cost) - row[0]) for row, cost in self._others if len(row) == width]
            enough = len(usable) >= 10 * _FEWEST_ROWS
            self._general[width] = self._forest(*map(np.array, zip(*usable, strict=True))) if enough else None
        forest = self._general[width]
        correction: NDArray[np.float64] = forest.predict(table) if forest else np.zeros(len(table))
        return table[:, 0] + correction

    def _forest(self, table: NDArray[np.float64], errors: NDArray[np.float64]) -> ExtraTreesRegressor:
        # Two rows to a leaf, since single timings are noisy.
        leaf = 2 if len(table) >= 16 else 1
        return ExtraTreesRegressor(
            _TREES, min_samples_leaf=leaf, max_features=0.5, random_state=self._seed % 2**32
        ).fit(table, errors)
