"""Random ranges, the cases that share one out, and the sizes at which a kernel is tried."""

from compiler.ranges import ranges_of

_MOST_BOUNDARIES = 6


def random_range(rng, high):
    """A parameter's range that ends at `high`."""
    return {"min": rng.choice((0, 1, 1, 1, 1, high // 2, high - 1, rng.randrange(high))), "max": high}


class SizePicker:
    """Its draws come from a few values of each range, so that the schedules of one definition share references."""

    def __init__(self, rng, params):
        self._rng = rng
        self._whole = {name: (given.low, given.high) for name, given in ranges_of(params).items()}
        self._cuts = {name: [rng.randrange(*ends) for _ in range(2)] for name, ends in self._whole.items()}
        self._inside = [self._point(lambda low, high: rng.randint(low, high)) for _ in range(2)]

    def boxes(self):
        """Those of a schedule's cases. They hold every size, and may overlap."""
        rng, style = self._rng, self._rng.random()
        if style < 0.5:
            return [{}]
        if style < 0.7:
            name = rng.choice(list(self._whole))
            return rng.sample([{name: ends} for ends in self._parts(name)], 2)
        return [*(self._box() for _ in range(rng.choice((1, 1, 2)))), {}]

    def sizes(self, boxes, factors):
        """Both ends, opposite ends, random sizes, those on each side of a case's edge, and one beside a whole tile."""
        rng = self._rng
        found = [self._point(min), self._point(max), self._point(lambda *ends: rng.choice(ends)), *self._inside]
        edges = []
        for box in boxes:
            within = {name: _clamped(value, box.get(name, self._whole[name])) for name, value in found[-1].items()}
            for name, (low, high) in box.items():
                edges += [within | {name: _clamped(v, self._whole[name])} for v in (low - 1, low, high, high + 1)]
        edges = [edge for edge in _distinct(edges) if edge not in found]
        found += rng.sample(edges, min(len(edges), _MOST_BOUNDARIES))
        if factors:
            beside = rng.choice(factors) * rng.choice((1, 1, 2)) + rng.choice((-1, 0, 0, 1))
            found.append(self._point(lambda *ends: _clamped(beside, ends)))
        return _distinct(found)

    def _point(self, pick):
        return {name: pick(*ends) for name, ends in self._whole.items()}

    def _parts(self, name):
        (low, high), cut = self._whole[name], self._rng.choice(self._cuts[name])
        return (low, cut), (cut + 1, high)

    def _box(self):
        def ends(name):
            single = self._rng.choice((*self._whole[name], *self._cuts[name]))
            return self._rng.choice((*self._parts(name), (single, single)))

        names = self._rng.sample(list(self._whole), min(len(self._whole), self._rng.choice((1, 1, 2))))
        return {name: ends(name) for name in names}


def _clamped(value, ends):
    return min(max(value, ends[0]), ends[1])


def _distinct(points):
    return list({tuple(point.items()): point for point in points}.values())
