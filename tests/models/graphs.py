"""Random small ONNX graphs. Each node is tried in ONNX Runtime as it is added, and is dropped if that refuses it."""

import numpy as np
from onnx import ValueInfoProto, checker, defs, helper, numpy_helper

from tests.compiler.onnx.building import by_onnx_runtime

NEWEST_OPSET = 24
_OPSETS = (7, 9, 10, 11, 12, 13, 13, 14, 16, 17, 17, 18, 18, 19, 20, 21, 22, 23, 23, NEWEST_OPSET)
_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 9, 13, 17, 33)
_MOST_ELEMENTS = 20_000


class Unfit(Exception):
    """The rule cannot make its node here."""


def described(name, array, symbolic=()):
    shape = [f"{name}_size{axis}" if axis in symbolic else size for axis, size in enumerate(array.shape)]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


class Graph:
    """Values go by name. `values` has an example of each, and `limits` the bound on each input that is an index."""

    def __init__(self, rng, opset=None):
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.opset = opset or rng.choice(_OPSETS)
        self.float = np.dtype(rng.choice(["f4"] * 6 + ["f2", "f8"]))
        self.nodes, self.inputs, self.weights, self.made = [], [], [], []
        self.values, self.limits, self.params, self._symbolic = {}, {}, {}, {}

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, name):
        return self.values[name].shape

    def axis(self, rank):
        if not rank:
            raise Unfit
        return self.rng.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank, fewest=1):
        if rank < fewest:
            raise Unfit
        chosen = self.rng.sample(range(rank), self.rng.randint(fewest, rank))
        return [axis - rank * (self.opset >= 11 and self.chance(0.3)) for axis in chosen]

    def sizes(self, rank):
        shape = [self.rng.choice(_SIZES) for _ in range(rank)]
        return shape if np.prod(shape) < 3000 else self.sizes(rank)

    def drawn(self, shape, dtype):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.numbers.standard_normal(shape), dtype)
        low, high = {"b": (0, 2), "u": (0, 200), "i": (-9, 10)}[np.dtype(dtype).kind]
        return np.asarray(self.numbers.integers(low, high, shape)).astype(dtype)

    def constant(self, array, dtype=None):
        name = self._named(np.asarray(array, dtype))
        if self.opset >= 9 and self.chance(0.2):
            value = numpy_helper.from_array(self.values[name])
            self.nodes.append(helper.make_node("Constant", [], [name], value=value))
        else:
            self.weights.append(name)
        return name

    def input(self, array, limit=None):
        self.inputs.append(name := self._named(array))
        self.limits |= {} if limit is None else {name: limit}
        self._symbolic[name] = [axis for axis in range(array.ndim) if self.chance(0.15)]
        return name

    def fresh(self, shape, dtype=None, constant=0.5):
        array = self.drawn(shape, dtype or self.float)
        return self.constant(array) if self.chance(constant) else self.input(array)

    def value(self, kinds="f", ranks=range(6)):
        """Mostly the latest result that fits, so that nodes fuse. Now and then a constant, so that they fold."""
        fitting = [n for n in self.made if self.values[n].dtype.kind in kinds and self.values[n].ndim in ranks]
        if fitting and self.chance(0.9):
            return fitting[-1] if self.chance(0.7) else self.rng.choice(fitting)
        types = {"f": [self.float] * 8, "i": ["i8", "i4", "i4", "i2", "i1"][: self.rng.choice([3, 5])], "u": ["u1"]}
        dtype = self.rng.choice([each for kind in kinds for each in types.get(kind, ["?"])])
        return self.fresh(self.sizes(self.rng.choice(ranks)), dtype, constant=0.15)

    def beside(self, name, dtype=None):
        """A value that broadcasts to the shape of this one."""
        shape, dtype = self.shape(name), np.dtype(dtype or self.values[name].dtype)
        known = [n for n in self.made + self.inputs if self.values[n].dtype == dtype and _fits(self.shape(n), shape)]
        if known and self.chance(0.5):
            return self.rng.choice(known)
        return self.fresh([1 if self.chance(0.3) else n for n in shape[self.rng.randint(0, len(shape)) :]], dtype)

    def node(self, op, inputs, outputs=1, **fields):
        """A field that this opset has as an input becomes one. One that it lacks, or that is `None`, is left out."""
        if not defs.has(op, self.opset) or (schema := defs.get_schema(op, self.opset)).deprecated:
            raise Unfit
        inputs = list(inputs)
        for formal in schema.inputs[len(inputs) :]:
            field = fields.pop(formal.name, None)
            inputs.append("" if field is None else field if isinstance(field, str) else self.constant(_array(field)))
        while inputs and not inputs[-1]:
            inputs.pop()
        attributes = {key: _plain(field) for key, field in fields.items() if key in schema.attributes}
        names = [self._named(None) for _ in range(outputs)]
        try:
            self.nodes.append(helper.make_node(op, inputs, names, **attributes))
            results = by_onnx_runtime(self._model([ValueInfoProto(name=name) for name in names]), self.feeds())
        except Exception as error:
            raise Unfit from error
        if any(result.size > _MOST_ELEMENTS or result.ndim > 6 for result in results):
            raise Unfit
        self.values |= zip(names, results, strict=True)
        self.made += names
        return names[0]

    def attempt(self, rule):
        """Whether the rule's nodes could be added."""
        lists = [self.nodes, self.inputs, self.weights, self.made]
        lengths = list(map(len, lists))
        try:
            rule(self)
        except Unfit:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            return False
        return True

    def feeds(self):
        return {name: self.values[name] for name in self.inputs}

    def finished(self):
        """The model, whose outputs are the results that nothing reads, and a few others."""
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.made if name not in read or self.chance(0.1)]
        model = self._model([described(name, self.values[name]) for name in outputs])
        checker.check_model(model)
        self.params = {f"{n}_size{axis}": self.shape(n)[axis] for n in self.inputs for axis in self._symbolic[n]}
        return model

    def _named(self, array):
        self.values[name := f"v{len(self.values)}"] = array
        return name

    def _model(self, outputs):
        inputs = [described(name, self.values[name], self._symbolic[name]) for name in self.inputs]
        weights = [numpy_helper.from_array(self.values[name], name) for name in self.weights]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def _fits(shape, whole):
    return len(shape) <= len(whole) and all(a in (1, b) for a, b in zip(shape[::-1], whole[::-1], strict=False))


def _array(field):
    return field if isinstance(field, np.ndarray | np.generic) else np.array(field, np.int64)


def _plain(field):
    return field.tolist() if isinstance(field, np.ndarray | np.generic) else field
