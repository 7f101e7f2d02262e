"""Trees that learn the analytic model's error from trials. They are fitted afresh in each job, and never stored."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from math import log
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tuner.cost.model import LOG_COST, Features

if TYPE_CHECKING:
    from sklearn.ensemble import ExtraTreesRegressor

Row = tuple[Features, float]  # with the measured cost

_FEWEST_ROWS = 3
_TREES = 24


class LearnedModel:
    """Two forests. One is fitted once, on other jobs. The other learns what it still gets wrong about this job."""

    def __init__(self, others: Sequence[Row], seed: int) -> None:
        self._others, self._seed = others, seed
        self._general: dict[tuple[str, ...], ExtraTreesRegressor | None] = {}
        self._own: ExtraTreesRegressor | None = None
        self._names: tuple[str, ...] = ()  # of the features that it was fitted on

    def fit(self, own: Sequence[Row]) -> None:
        if len(own) >= _FEWEST_ROWS:
            rows = [features for features, _ in own]
            self._names = _names_in(rows)
            table = _table(rows, self._names)
            self._own = self._forest(table, np.log([cost for _, cost in own]) - self._prior(table, self._names))

    def predict(self, rows: Sequence[Features]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The logarithm of each cost, and how far the trees disagree about it."""
        names = self._names or _names_in(rows)
        table = _table(rows, names)
        prior = self._prior(table, names)
        if self._own is None:
            return prior, np.zeros(len(rows))
        narrow = table.astype(np.float32)
        votes = np.array([tree.predict(narrow, check_input=False) for tree in self._own.estimators_])
        return prior + votes.mean(axis=0), votes.std(axis=0)

    def _prior(self, table: NDArray[np.float64], names: tuple[str, ...]) -> NDArray[np.float64]:
        """The analytic prediction, corrected by those rows of other jobs that have all of the named features."""
        if names not in self._general:
            usable = [(features, cost) for features, cost in self._others if features.keys() >= set(names)]
            errors = np.array([log(cost) - features[LOG_COST] for features, cost in usable])
            is_enough = len(usable) >= 10 * _FEWEST_ROWS
            self._general[names] = self._forest(_table([f for f, _ in usable], names), errors) if is_enough else None
        forest = self._general[names]
        correction: NDArray[np.float64] = forest.predict(table) if forest else np.zeros(len(table))
        return table[:, names.index(LOG_COST)] + correction

    def _forest(self, table: NDArray[np.float64], errors: NDArray[np.float64]) -> ExtraTreesRegressor:
        from sklearn.ensemble import ExtraTreesRegressor  # which takes a second, and a job with no search has no need

        # Two rows to a leaf, since single timings are noisy.
        leaf = 2 if len(table) >= 16 else 1
        return ExtraTreesRegressor(
            _TREES, min_samples_leaf=leaf, max_features=0.5, random_state=self._seed % 2**32
        ).fit(table, errors)


def _names_in(rows: Sequence[Features]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(rows)))


def _table(rows: Sequence[Features], names: tuple[str, ...]) -> NDArray[np.float64]:
    """A design in which no stage has tiles lacks the features of tiles."""
    return np.array([[row.get(name, 0) for name in names] for row in rows], np.float64)
