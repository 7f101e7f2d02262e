"""Random expressions as source text. Each has a kind, "float" or "int", and its reads are always provably inside."""

from dataclasses import dataclass, field
from math import prod

from compiler.ir.expr import Size
from compiler.ir.sizes import capacities, capacity, extent_of, larger, least, smaller, varies
from tests.strategies.ranges import random_range

SIZES = (1, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9, 11, 13, 15, 16, 17, 19, 24, 31, 33, 37, 67)
TYPES = {
    "float": ("f32",) * 7 + ("f64", "f16", "bf16"),
    "int": ("i32", "i32", "i32", "i64", "i8", "u8", "i16", "bool") * 2 + ("u16", "u32", "u32", "u64"),
}
MOST_POINTS = 6000  # in one loop nest

_FLOAT_FORMS = (
    *("({f} + {f})", "({f} * {f})", "({f} - {f})") * 4,
    *("max({f}, {f})", "min({f}, {f})", "max({f}, 0)", "({f} if {c} else {f})", "({f} if {c} else 0)", "(-{f})") * 2,
    *("({f} / (abs({f}) + 1))", "({f} / {f})", "({i} / 3)", "({f} * {i})", "({f} + {i})", "({f} ** 2)", "({f} ** 3)"),
    *("({f} // 0.75)", "({f} % 1.5)", "({f} // {f})", "({f} % {f})", "((abs({f}) + 0.5) ** tanh({f}))"),
    *("exp(min({f}, 4))", "exp({f})", "log(abs({f}) + 0.5)", "log({f})", "sqrt(abs({f}))", "rsqrt(abs({f}) + 1)"),
    *("tanh({f})", "erf({f})", "sigmoid({f})", "sin({f})", "cos({f})", "abs({f})", "sqrt(abs({i}))"),
    *("expm1(min({f}, 4))", "log1p(abs({f}))", "log1p({f})", "atan2({f}, {f})", "atan2({i}, abs({f}) + 1)"),
    *("floor({f})", "ceil({f})", "round({f} * 2.5)", "max({f}, {f}, {f})", "({f} and {f})"),
    *("f32({i})", "f64({i})", "f16({i})", "bf16({i})", "f16({f})", "bf16({f})", "f32({f})", "f64({f})"),
)
_INT_FORMS = (
    *("({i} + {i})", "({i} * {i})", "({i} - {i})") * 3,
    *("({i} // {i})", "({i} % {i})", "({i} // 3)", "({i} % 7)", "({i} // -4)", "({i} % 8)", "({i} ** 2)"),
    *("({i} & {i})", "({i} | {i})", "({i} ^ {i})", "({i} << {i})", "({i} >> {i})", "({i} >> 2)", "(~{i})"),
    *("(i32({i}) ** ({i} % 5 - 1))", "max({i}, {i})", "min({i}, {i})", "abs({i})", "(-{i})", "({i} or {i})"),
    *("({i} if {c} else {i})", "{c}") * 2,
    *("i8({i})", "u8({i})", "i16({i})", "i32({i})", "i64({i})", "bool({i})", "bool({f})"),
    *("u16({i})", "u32({i})", "u64({i})", "u16({f} * 5e4)", "u32({f} * 3e9)", "u64({f} * 1e19)"),
    *("i8({f} * 90)", "u8({f} * 200)", "i16({f} * 1e4)", "i32({f} * 9)", "i64({f} * 9)", "i32({f} * 2e9)"),
)
_CONDITIONS = (
    *("({f} < {f})", "({f} > 0)", "({f} >= {f})", "({f} != {f})", "({i} <= {i})", "({i} == {i})", "({i} % 2 == 0)"),
    *("({x} < {n})", "({x} >= {n})", "({x} <= {x})", "({x} % 2 == 0)", "({x} != {x})", "({x} == {n})") * 2,
    *("(0 < {x} <= {n})", "(-1 < {f} < 1)", "({c} and {c})", "({c} or {c})", "(not {c})"),
)
_SIZE_FORMS = {
    "float": ("f32({0})", "(1 / ({0} + 1))", "rsqrt({0} + 1)", "({0} * 0.125)", "({0} / 7)", "f64({0})"),
    "int": ("{0}", "{0}", "({0} // 2)", "({0} % 3)", "(100 // {0})", "i32({0} - 4)", "({0} & 5)"),
}
_LITERALS = {"float": ("0.5", "2.0", "(-1.25)", "0.1", "3.0", "0.0"), "int": ("1", "2", "3", "(-1)", "7", "0", "300")}


@dataclass
class Named:
    name: str
    kind: str
    shape: tuple


@dataclass
class Draft:
    """A definition being written. A scope is a dict from loop variables to their extents, which may be `Varying`."""

    rng: object
    most_ranges: int = 0
    ranges: dict = field(default_factory=dict)  # by the parameter's name
    parameters: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    stages: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    unread: list = field(default_factory=list)
    dense: set = field(default_factory=set)  # tensors that an extern stage touches
    loops: int = 0

    def chance(self, share):
        return self.rng.random() < share

    def size(self, most=100):
        size = self.rng.choice([size for size in SIZES if size <= max(most, 1)])
        return self._varying(size, most) if self.most_ranges and size > 1 and self.chance(0.6) else size

    def shape(self, rank, most=MOST_POINTS // 4):
        sizes = []
        for _ in range(rank):
            sizes.append(self.size(most // volume(sizes)))
        self.rng.shuffle(sizes)
        return tuple(sizes)

    def new_input(self, kind, shape, dtype=None, const=0.25):
        tensor = Named(f"X{len(self.inputs)}", kind, tuple(shape))
        annotation = f"{dtype or self.rng.choice(TYPES[kind])}[{listed(shape)}]"
        self.parameters.append(f"{tensor.name}: {f'const[{annotation}]' if self.chance(const) else annotation}")
        self.inputs.append(tensor)
        return tensor

    def add_stage(self, kind, scope, body):
        tensor = Named(f"S{len(self.stages)}", kind, tuple(scope.values()))
        self.lines.append(f"{tensor.name}[{axes(scope)}] = {body}")
        self.stages.append(tensor)
        self.unread.append(tensor)
        return tensor

    def at(self, tensor, indices):
        self.unread = [other for other in self.unread if other is not tensor]
        return f"{tensor.name}[{listed(indices)}]"

    def value(self, kind, scope, depth):
        if depth <= 0 or self.chance(0.15):
            return self._leaf(kind, scope)
        if self.chance(0.12) and points(scope) <= MOST_POINTS // 2 and len(scope) < 6:
            return self.reduction(kind, scope, depth - 1)
        return self._fill(self.rng.choice(_FLOAT_FORMS if kind == "float" else _INT_FORMS), scope, depth - 1)

    def condition(self, scope, depth):
        return self._fill(self.rng.choice(_CONDITIONS if depth >= 0 else _CONDITIONS[:-3]), scope, depth - 1)

    def reduction(self, kind, scope, depth):
        reducers = ("sum",) * 6 + ("max", "max", "min", "prod") + (("argmax", "argmin") * 2 if kind == "int" else ())
        reducer, inner = self.rng.choice(reducers), {}
        for _ in range(1 if reducer.startswith("arg") else self.rng.choice((1, 1, 1, 2, 2, 3))):
            most = 7 if reducer == "prod" else MOST_POINTS // points(scope | inner)
            fitting = [size for tensor in self.unread for size in tensor.shape if 0 < capacity(size) <= most]
            self.loops += 1
            inner[f"r{self.loops}"] = self.rng.choice(fitting) if fitting and self.chance(0.7) else self.size(most)
        if reducer in ("sum", "prod") and self.chance(0.03):
            inner[f"r{self.loops}"] = 0
        kind = self.rng.choice(("float", "int")) if reducer.startswith("arg") else kind
        body = self.value(kind, scope | inner, depth) if self.chance(0.6) else self.read(kind, scope | inner)
        if self.chance(0.35):
            body = f"{body} * {self.read(kind, scope | inner)}"
        if self.chance(0.15):
            skipped = {"sum": "0", "prod": "1"}.get(reducer) or (
                "-inf" if kind == "float" and "max" in reducer else "9"
            )
            body = f"{body} if {self.condition(scope | inner, 0)} else {skipped}"
        return f"{reducer}[{axes(inner)}]({body})"

    def read(self, kind, scope):
        known = [tensor for tensor in self.inputs + self.stages if tensor.kind == kind]
        if self.unread and self.chance(0.7):
            tensor = self.rng.choice(self.unread)
        elif known and self.chance(0.4 + 0.1 * len(self.inputs)):
            tensor = self.rng.choice(known)
        else:
            return self._read_new(kind, scope)
        text = self._read_known(tensor, scope)
        return text if tensor.kind == kind else f"{'f32' if kind == 'float' else 'i32'}({text})"

    def index(self, scope, variable=None):
        """Its text, and the least and greatest value that it may take."""
        if not scope:
            return "0", 0, 0
        i, j = variable or self.rng.choice(list(scope)), self.rng.choice(list(scope))
        m, n, d = larger(scope[i] - 1, 0), larger(scope[j] - 1, 0), self.rng.choice((2, 2, 3, 4, 8))
        plain = [(i, 0, m)] * 8 + [(f"{i} + {j}", 0, m + n), (f"{i} * 2 + {j}", 0, 2 * m + n), (f"{i} + 1", 1, m + 1)]
        return self.rng.choice(
            [
                *plain * 2,
                (f"{m} - {i}", 0, m),
                (f"{i} * {d}", 0, m * d),
                (f"{i} // {d}", 0, m // d),
                (f"{i} % {d}", 0, d - 1),
                (f"({i} + {j}) // {d}", 0, (m + n) // d),
                (f"({i} - {j} - 1) % {d + 3}", 0, d + 2),
                (f"{i} // {d} + {i} % {d}", 0, m // d + d - 1),
                (f"min({i}, {j})", 0, smaller(m, n)),
                (f"max({i} - 2, 0)", 0, m),
                (f"({i} * {j}) % {d + 1}", 0, d),
            ]
        )

    def _varying(self, size, most):
        """A new range that ends at `size`, or else an earlier one, or a size derived from some."""
        if len(self.ranges) < self.most_ranges and (not self.ranges or self.chance(0.5)):
            self.ranges[name := f"N{len(self.ranges)}"] = random_range(self.rng, size)
            return self._parameter(name)
        a, b = (self._parameter(self.rng.choice(list(self.ranges))) for _ in range(2))
        derived = [a + 1, a - 1, 2 * a, a + b, a * b, a // 2, (a + 3) // 4, (a - 3) // 2 + 1, capacity(a) + 1 - a]
        derived += [smaller(a, b), smaller(a, 8), larger(a - 2, 1), a % 4 + 1, a // (b + 1) + 1]
        fitting = [extent for extent in [a] * 16 + derived if least(extent) >= 0 and 0 < capacity(extent) <= most]
        return self.rng.choice(fitting or [size])

    def _parameter(self, name):
        return extent_of(Size(name, self.ranges[name]["min"], self.ranges[name]["max"]))

    def _leaf(self, kind, scope):
        if self.ranges and self.chance(0.07):
            return self.rng.choice(_SIZE_FORMS[kind]).format(self.rng.choice(list(self.ranges)))
        if self.chance(0.1):
            return self.rng.choice(_LITERALS[kind])
        if scope and self.chance(0.07):
            return self.rng.choice(list(scope)) if kind == "int" else f"f32({self.rng.choice(list(scope))})"
        return self.read(kind, scope)

    def _fill(self, form, scope, depth):
        makers = {
            "f": lambda: self.value("float", scope, depth),
            "i": lambda: self.value("int", scope, depth),
            "c": lambda: self.condition(scope, depth),
            "x": lambda: f"({self.index(scope)[0]})",
            "n": lambda: operand(self.size(9)),
        }
        first, *rest = form.split("{")
        return first + "".join(makers[piece[0]]() + piece[2:] for piece in rest)

    def _read_new(self, kind, scope):
        chosen = [variable for variable in scope if self.chance(0.75)][-4:]
        if self.chance(0.3):
            self.rng.shuffle(chosen)
        indices = [self.index(scope, variable) for variable in chosen]
        shape = [high + 1 if text not in scope else scope[text] for text, _, high in indices]
        if volume(shape) > 4 * MOST_POINTS:
            indices, shape = [(variable, 0, 0) for variable in chosen], [scope[variable] for variable in chosen]
        tensor = self.new_input(kind, shape)
        return self._read_known(tensor, scope) if self.chance(0.1) else self.at(tensor, [i[0] for i in indices])

    def _read_known(self, tensor, scope):
        indices, guards, free = [], [], list(scope)
        for size in tensor.shape:
            matching = [variable for variable in free if scope[variable] == size]
            if matching and self.chance(0.8):
                indices.append(matching[0])
                free.remove(matching[0])
            elif least(size) and self.chance(0.1):
                indices.append(self._read_new("int", scope) if len(self.inputs) < 8 else "0")
            else:
                text, _, high = self.index(scope)
                if not least(size) or self.chance(0.3):
                    text = f"{text} - {self.rng.randrange(3)}"
                    guards.append(f"0 <= {text} < {size}")
                elif capacity(high - size) >= 0:
                    divisor = capacity(high) // least(size) + 1
                    text = self.rng.choice((f"({text}) % {operand(size)}", f"({text}) // {divisor}"))
                indices.append(text)
        text = self.at(tensor, indices)
        if not guards:
            return text
        fill = self.rng.choice(("0", "0", "0", *_LITERALS[tensor.kind]))
        return f"pad({text}, {fill})" if self.chance(0.7) else f"({text} if {' and '.join(guards)} else {fill})"


def points(scope):
    return prod(max(extent, 1) for extent in capacities(scope.values()))


def volume(shape):
    return prod(capacities(shape))


def operand(size):
    return f"({size})" if varies(size) else str(size)


def listed(items):
    return ", ".join(map(str, items)) or "()"


def axes(scope):
    return listed(f"{name}:{extent}" for name, extent in scope.items())
