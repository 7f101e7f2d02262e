"""Random definitions over the whole language, on small and awkward sizes."""

import re

from compiler.errors import DefinitionError
from compiler.frontend import parse
from compiler.ir.sizes import capacities, larger, smaller
from compiler.library import operators
from tests.strategies.expressions import MOST_POINTS, SIZES, TYPES, Draft, Named, axes, listed, operand, volume
from tests.strategies.ranges import random_range


def random_definition(rng, integers=False, ranged=False):
    """Source text and parameters that the front end accepts. `rng` is a `random.Random`.

    With `integers`, the wider types give way to those that Hexagon has vectors of. If `ranged`, some sizes vary.
    """
    for _ in range(100):
        source, params = (_library_operator if rng.random() < 0.15 else _write)(rng, ranged)
        if integers:
            narrow = {wide: rng.choice(("u8", "i8", "i16", "i32")) for wide in ("f16", "bf16", "f32", "f64", "i64")}
            narrow["u64"] = rng.choice(("u16", "u32"))
            source = re.sub(r"\b(b?f16|f32|f64|[iu]64)\b", lambda match, narrow=narrow: narrow[match[0]], source)
            source = re.sub(r"\b(exp|expm1|log|log1p|r?sqrt|tanh|erf|sigmoid|sin|cos)\(", "abs(", source)
            source = source.replace("atan2(", "max(").replace(" / ", " // ")
            source = re.sub(r"(\d+)\.\d+|\binf\b", lambda match: match[1] or "100", source)
        try:
            if parse(source, params).sizes or not ranged:
                return source, params
        except DefinitionError:
            continue
    raise AssertionError(f"the front end refused every definition, the last being:\n{source}")


def long_sum(rng, ranged=False):
    """Source text and parameters for a float sum that is long enough to be cut into blocks, often several times."""
    dtype, rows, columns = rng.choice(("f32", "f32", "f32", "f16", "f64")), rng.choice(SIZES[:12]), rng.choice(SIZES)
    terms, depth = int(2 ** rng.uniform(6, 14)), rng.choice((1, 1, 2, 3, 37))
    x, w, result = "X[i, r, k]", "W[r, k, j]", rng.choice(("{}", dtype + "({} / 64)"))
    body = rng.choice(
        (f"{x} * {w}", f"{x} * {w}", f"{w} + {x}", f"{w} * {w}", f"pad(W[r, k - 1, j], 0) * {x}", "E[k, j]")
    )
    lines = [
        f"def op(X: {dtype}[{rows}, R, K], W: {dtype}[R, K, {columns}]):",
        *[f"E[k:K, j:{columns}] = exp(W[0, k, j])"] * (body == "E[k, j]"),
        f"Y[i:{rows}, j:{columns}] = " + result.format(f"sum[r:R, k:K]({body})"),
        "return Y",
    ]
    params = {"R": depth, "K": -(-terms // depth)}
    return "\n    ".join(lines) + "\n", _with_ranges(rng, params) if ranged else params


def random_layout(rng, rank, table=False):
    names = [f"a{n}" for n in range(rank)]
    coordinates = rng.sample(names, rank) if rng.random() < 0.5 else list(names)
    for name in rng.sample(names, rng.randint(0, min(rank, 2))):
        block = rng.choice((2, 3, 4, 8, 8, 16))
        coordinates[coordinates.index(name)] = f"{name} // {block}"
        coordinates.append(f"{name} % {block}")
    if table and len(coordinates) > 1:
        cut = rng.randint(1, len(coordinates) - 1)
        coordinates = [f"({listed(part)},)" for part in (coordinates[:cut], coordinates[cut:])]
    return f"lambda {', '.join(names)}: ({listed(coordinates)},)"


def _library_operator(rng, ranged):
    operator = rng.choice(list(operators().values()))
    params = {}
    for name, usual in operator.defaults.items():
        if isinstance(usual, int) and usual > 7:
            params[name] = rng.choice(SIZES[: 16 if len(operator.defaults) > 4 else None])
        else:
            params[name] = rng.randint(1, 3) if isinstance(usual, int) and rng.random() < 0.15 else usual
    return operator.source, _with_ranges(rng, params) if ranged else params


def _with_ranges(rng, params):
    """Any whole number may become the end of a range, be it a size, a stride or a zero point."""
    names = [name for name, value in params.items() if isinstance(value, int) and value > 1]
    chosen = rng.sample(names, min(len(names), rng.choice((1, 1, 2, 2, 3))))
    return params | {name: random_range(rng, params[name]) for name in chosen}


def _write(rng, ranged):
    draft = Draft(rng, rng.choice((1, 2, 2, 3, 4)) if ranged else 0)
    makers = (_free,) * 6 + (_reducing,) * 3 + (_matmul,) * 3 + (_convolution,) * 2 + (_epilogue,) * 3
    new_forms = (_sparse, _recurrence) * 3 + (_attention,)
    for _ in range(rng.choice((1, 1, 2, 2, 2, 3, 3, 4))):
        rng.choice((*makers, _normalisation, _normalisation, _stencil, _stencil, _extern, *new_forms))(draft)
    outputs = [s for s in draft.stages if s in draft.unread or s is draft.stages[-1] or draft.chance(0.08)]
    rng.shuffle(outputs)
    for tensor in draft.inputs + outputs:
        if tensor.shape and tensor.name not in draft.dense and draft.chance(0.06):
            draft.lines.append(f"layout({tensor.name}, {random_layout(rng, len(tensor.shape), draft.chance(0.4))})")
    lines = [*draft.lines, f"return {listed(tensor.name for tensor in outputs)}"]
    source = f"def op({', '.join(draft.parameters)}):\n" + "".join(f"    {line}\n" for line in lines)
    return source, {name: ends for name, ends in draft.ranges.items() if name in source}


def _scope(shape):
    return dict(zip("ijkl", shape, strict=False))


def _kind(draft):
    return "float" if draft.chance(0.7) else "int"


def _some_shape(draft, most):
    if draft.unread and draft.chance(0.6):
        shape = [size for size in draft.unread[-1].shape if draft.chance(0.85)]
        return draft.rng.sample(shape, len(shape)) if draft.chance(0.2) else shape
    shape = list(draft.shape(draft.rng.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 4)), most))
    if shape and draft.chance(0.03):
        shape[draft.rng.randrange(len(shape))] = 0
    return shape


def _operand(draft, rank, kind="float", dtype=None, most=MOST_POINTS // 4):
    """The latest stage if it has that rank and is small enough, or else a new input."""
    for tensor in draft.unread[-1:]:
        if len(tensor.shape) == rank and tensor.kind == kind and 0 < volume(tensor.shape) <= 4 * most:
            return tensor
    return draft.new_input(kind, draft.shape(rank, most), dtype, const=0.1)


def _free(draft):
    kind, scope = _kind(draft), _scope(_some_shape(draft, MOST_POINTS // 4))
    draft.add_stage(kind, scope, draft.value(kind, scope, draft.rng.randint(1, 3)))


def _reducing(draft):
    kind, scope = _kind(draft), _scope(_some_shape(draft, 200))
    body = draft.reduction(kind, scope, draft.rng.randint(0, 2))
    if draft.chance(0.2):
        body = f"{body} if {draft.condition(scope, 0)} else {draft.value(kind, scope, 1)}"
    draft.add_stage(kind, scope, body)


def _epilogue(draft):
    source = draft.unread[-1] if draft.unread else _operand(draft, 2)
    scope = _scope(source.shape)
    bias = draft.at(draft.new_input(source.kind, source.shape[-1:]), list(scope)[-1:])
    forms = ("max({} + {}, 0)", "{} * {}", "{} - {}") + (("tanh({} / 4) + {}",) if source.kind == "float" else ())
    draft.add_stage(source.kind, scope, draft.rng.choice(forms).format(draft.at(source, scope), bias))


def _matmul(draft):
    kind = _kind(draft)
    left_type, right_type = (draft.rng.choice(("u8", "i8", "i8", "i16")) if kind == "int" else None for _ in range(2))
    left = _operand(draft, draft.rng.choice((2, 2, 2, 3)), kind, left_type)
    *outer, depth = left.shape
    scope = _scope([*outer, draft.size()])
    *rows, column = scope
    names = rows[:-1] * draft.chance(0.7) + draft.rng.choice((["r", column], ["r", column], [column, "r"]))
    right = draft.new_input(kind, [(scope | {"r": depth})[name] for name in names], right_type, const=0.5)
    body = f"sum[r:{depth}]({draft.at(left, [*rows, 'r'])} * {draft.at(right, names)})"
    if kind == "float" and draft.chance(0.1):
        body = f"{body} if {column} <= {rows[-1]} else -1"
    draft.add_stage(kind, scope, body)


def _convolution(draft):
    rng, image = draft.rng, _operand(draft, draft.rng.choice((2, 3, 3)), dtype="f32", most=700)
    *sizes, channels = image.shape
    taps, stride, dilation = rng.choice((1, 2, 3, 3, 3, 3, 4)), rng.choice((1, 1, 1, 2, 3)), rng.choice((1, 1, 1, 1, 2))
    border, transposed, depthwise = rng.randint(0, taps // 2), draft.chance(0.2), draft.chance(0.25)
    window, indices, guards, scope = dict.fromkeys("rs"[: len(sizes)], taps), [], [], {}
    for variable, tap, size in zip("hw", window, sizes, strict=False):
        if transposed:
            scope[variable] = smaller(size * 2, 20)
            indices.append(f"({variable} + {border} - {tap}) // 2")
            guards.append(f"({variable} + {border} - {tap}) % 2 == 0")
        else:
            scope[variable] = larger((size + 2 * border - dilation * (taps - 1) - 1) // stride + 1, 1)
            indices.append(f"{variable} * {stride} + {tap} * {dilation} - {border}")
    scope["k"] = channels if depthwise else draft.size(19)
    window |= {} if depthwise else {"c": channels}
    weights = draft.new_input("float", [*window.values(), scope["k"]], "f32", const=0.7)
    pixel = draft.at(image, [*indices, "k" if depthwise else "c"])
    body = f"pad({pixel}, 0) * {draft.at(weights, [*window, 'k'])}"
    body += f" if {' and '.join(guards)} else 0" if guards else ""
    draft.add_stage("float", scope, f"sum[{axes(window)}]({body})")


def _stencil(draft):
    source = draft.unread[-1] if draft.unread and draft.unread[-1].shape else _operand(draft, 2, _kind(draft))
    scope = _scope(source.shape)
    moved, across = draft.rng.choices(list(scope), k=2)

    def near(offset, other=""):
        indices = [v + f" + {offset}" * (v == moved) + other * (v == across) for v in scope]
        return f"pad({draft.at(source, indices)}, {draft.rng.choice(('0', '0', '-9'))})"

    second, other = draft.rng.choice((("", ""), (", s:3", " + s"), (", s:2", " - s")))
    term = near(draft.rng.choice(("r - 1", "1 - r")), other)
    pooled = f"{draft.rng.choice(('sum', 'max'))}[r:{draft.rng.randint(2, 5)}{second}]({term})"
    draft.add_stage(source.kind, scope, pooled if draft.chance(0.5) else f"{near(-1)} + {near(0)} * {near(2)}")


def _normalisation(draft):
    source = _operand(draft, draft.rng.choice((1, 2, 2, 2, 3)))
    scope = _scope(source.shape)
    along = list(scope)[-1] if draft.chance(0.8) else draft.rng.choice(list(scope))
    rows = {name: extent for name, extent in scope.items() if name != along}
    x, over = draft.at(source, scope), f"[{along}:{scope[along]}]"

    def stage(place, body):
        return draft.at(draft.add_stage("float", place, body), place)

    if draft.chance(0.6):
        e = stage(scope, f"exp({x} - {stage(rows, f'max{over}({x})')})")
        draft.add_stage("float", scope, f"{e} / {stage(rows, f'sum{over}({e})')}")
    else:
        mean = stage(rows, f"sum{over}({x}) / {operand(scope[along])}")
        variance = stage(rows, f"sum{over}(({x} - {mean}) ** 2) / {operand(scope[along])}")
        draft.add_stage("float", scope, f"({x} - {mean}) * rsqrt({variance} + 0.001)")


def _attention(draft):
    """A softmax of products or of an input, often masked, and sums that it weighs."""
    rng, rows, length, width = draft.rng, draft.size(19), draft.size(37), draft.size(9)
    scope, row = {"i": rows, "j": length}, {"i": rows}

    def operand_at(**extents):
        return draft.at(draft.new_input("float", extents.values(), "f32"), extents)

    def stage(place, body):
        return draft.at(draft.add_stage("float", place, body), place)

    score = f"sum[r:{width}]({operand_at(i=rows, r=width)} * {operand_at(j=length, r=width)})"
    score = score if draft.chance(0.6) else operand_at(**scope)
    mask = rng.choice(("", "j <= i", "j <= i + 2", "i - 3 < j <= i", "j > i", "2 * j >= i"))
    x = stage(scope, f"{score} if {mask} else -inf" if mask else score)
    top = stage(row, f"max[j:{length}]({x})")
    e = stage(scope, rng.choice(("exp({})", "exp({})", "exp(({}) * 0.5)")).format(f"{x} - {top}"))
    total, values = stage(row, f"sum[j:{length}]({e})"), operand_at(j=length, k=width)
    form = rng.choice(("outside", "inside", "log"))
    if form == "log":
        stage(row, f"{top} + log({total})")
    elif form == "inside":
        stage(row | {"k": width}, f"sum[j:{length}]({stage(scope, f'{e} / {total}')} * {values})")
    else:
        stage(row | {"k": width}, f"sum[j:{length}]({e} * {values}) / {total}")


def _sparse(draft):
    """A scatter, a sum over segments, or one inside the other."""
    rng, kind, scope = draft.rng, _kind(draft), _scope(draft.shape(draft.rng.choice((1, 1, 2, 2, 3)), 150))
    own, terms = rng.choice(list(scope)), {"n": draft.size(37)}
    others = [name for name in scope if name != own and draft.chance(0.25)]

    def data(names, extra=0):
        shape = [(scope | terms)[name] + extra * (name == names[-1]) for name in names]
        return draft.new_input("int", shape, rng.choice(("i64", "i64", "i32", "u8", "u32", "u64")), const=0.1)

    def key(target):
        names = rng.sample([*others, "n"], len(others) + 1)
        return rng.choice(("{} == {}", "{} == {}", "{1} == {0} // 2")).format(draft.at(data(names), names), target)

    def segment(along):
        names = [*others, along]
        if draft.chance(0.7):
            ends = data(names, 1)
            return f"{draft.at(ends, names)} <= n < {draft.at(ends, [*others, f'{along} + 1'])}"
        start = draft.at(data(names), names)
        return f"n >= {start} and n < {rng.choice(('', f'{start} + '))}{draft.at(data(names), names)}"

    style = rng.choice(("scatter", "scatter", "segment", "segment", "both", "pair"))
    if style == "both":
        terms["m"] = draft.size(5)
    condition = segment(own) if style == "segment" else key(own)
    if style == "both":
        condition = f"{segment('m')} and {condition}"
    elif style == "pair":
        condition += f" and {key(rng.choice(list(scope)))}"
    if draft.chance(0.15):
        condition += f" and {draft.condition(scope | terms, 0)}"
    reducer = rng.choice(("sum", "sum", "sum", "max", "min"))
    identity = {"sum": "0", "max": "-inf", "min": "inf"}[reducer]
    otherwise = identity if reducer == "sum" or (kind == "float" and draft.chance(0.6)) else "0"
    value = draft.value(kind, scope | terms, rng.randint(0, 1))
    draft.add_stage(kind, scope, f"{reducer}[{axes(terms)}]({value} if {condition} else {otherwise})")


def _recurrence(draft):
    """A block of up to three stages, the last of which is read before it is assigned. Often a stage reads it after."""
    rng, kind, steps = draft.rng, _kind(draft), draft.size(24)
    dtype = rng.choice(("f32", "f32", "f32", "f64", "f16") if kind == "float" else ("i32", "i32", "u32", "u64", "u8"))
    scope = list(_scope(draft.shape(rng.choice((0, 1, 1, 2, 2)), 80)).items())
    scope.insert(rng.randint(0, len(scope)), ("t", steps))
    scope, sign = dict(scope), rng.choice("--+")
    state = Named(f"R{len(draft.stages)}", kind, tuple(scope.values()))
    head = ", ".join(name if name == "t" else f"{name}:{extent}" for name, extent in scope.items())
    spatial, half = [name for name in scope if name != "t"], " * 0.5" if kind == "float" else ""

    def read(name, **changed):
        return f"{name}[{listed(changed.get(axis, axis) for axis in scope)}]"

    def earlier(name):
        lag, style, along = rng.choice((1, 1, 1, 2, 3)), rng.random(), rng.choice(spatial or ["t"])
        past = {"t": f"t {sign} {lag}"}
        if style < 0.15:
            return f"({read(name, **past)} if {f't >= {lag}' if sign == '-' else f't + {lag} < {steps}'} else 1)"
        if style < 0.25:
            return f"sum[r:2](pad({read(name, t=f't {sign} 1 {sign} r')}, 0){half})"
        if style < 0.32:
            return f"max[r:{steps}]({read(name, t='r')} if r {'<' if sign == '-' else '>'} t else 0)"
        if style < 0.5 and spatial:
            weights = draft.at(draft.new_input(kind, [scope[along]] * 2, const=0.5), ["r", along])
            total = f"sum[r:{scope[along]}](pad({read(name, **past, **{along: 'r'})}, 0) * {weights})"
            return f"tanh({total})" if half else total
        shifted = {along: f"{along} + 1"} if style < 0.6 and spatial else {}
        return f"pad({read(name, **past, **shifted)}, {rng.choice(('0', '0', draft.read(kind, scope)))})"

    lines, carried = [], earlier(state.name)
    for name in (f"{state.name}_{n}" for n in range(rng.choice((0, 0, 1, 2)))):
        lines.append(f"    {name}[{head}] = {carried}{half} + {draft.value(kind, scope, 1)}")
        carried = (
            f"({read(name)} - {earlier(rng.choice((name, state.name)))}{half})" if draft.chance(0.4) else read(name)
        )
    lines.append(f"    {state.name}[{head}] = {dtype}({carried}{half} + {draft.value(kind, scope, 1)})")
    heading = f"for t in {'range({})' if sign == '-' else 'reversed(range({}))'}:".format(steps)
    draft.lines += [f"{state.name}: {dtype}[{listed(state.shape)}]", heading, *lines]
    draft.stages.append(state)
    draft.unread.append(state)
    kept = {name: extent for name, extent in scope.items() if name != rng.choice(list(scope))}
    if draft.chance(0.5) and (gone := {name: extent for name, extent in scope.items() if name not in kept}):
        element, last = draft.at(state, scope), read(state.name, t=f"{steps} - 1" if sign == "-" else "0")
        is_last = list(gone) == ["t"] and draft.chance(0.7)
        draft.add_stage(kind, kept, f"pad({last}, 0)" if is_last else f"sum[{axes(gone)}]({element})")


def _extern(draft):
    kind = _kind(draft)
    dtype = draft.rng.choice([name for name in TYPES[kind] if name != "bool"])
    scope = _scope(capacities(_some_shape(draft, 300) or [draft.size()]))  # an extern's shapes are fixed
    source = draft.add_stage(kind, scope, f"{dtype}({draft.value(kind, scope, 1)})")
    function, shape = draft.rng.choice(("sort", "cumsum", "topk")), source.shape
    results = [(kind, dtype)]
    if function == "topk":
        shape = (*shape[:-1], draft.rng.randint(min(shape[-1], 1), shape[-1]))
        results.append(("int", draft.rng.choice(("i32", "i64"))))
    made = [Named(f"S{len(draft.stages) + n}", result[0], shape) for n, result in enumerate(results)]
    draft.lines += [f"{t.name}: {result[1]}[{listed(shape)}]" for t, result in zip(made, results, strict=True)]
    draft.lines.append(f"{listed(t.name for t in made)} = extern.{function}({source.name})")
    draft.unread = draft.unread[:-1] + made
    draft.stages += made
    draft.dense |= {source.name, *(tensor.name for tensor in made)}
