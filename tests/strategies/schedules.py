"""Random legal schedules: plausible steps are proposed against the current state, and those refused are dropped."""

from contextlib import suppress
from math import prod

from compiler.errors import ScheduleError
from compiler.ir.loops import LoopKind
from compiler.narrowing import for_planning, narrowed
from compiler.rewrites import REWRITES
from compiler.schedule import STEPS, apply_schedule, apply_step, initial_state
from compiler.schedule.bounds import infer_nests
from compiler.schedule.cases import Case, joined
from compiler.schedule.script import Script
from compiler.schedule.sparse_loops import sparse_loops
from tests.strategies.definitions import random_layout

_FACTORS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 8, 16, 24, 32)
_SCOPES = ("register", "local", "shared")
_MOST_COPIES = 24  # more unrolling finds little more, and costs much in compile time


def random_cases(rng, program, boxes):
    """A schedule with a case for each box. Each is planned at its capacity, as the search plans them."""
    # All cases are called in one way, so none may change the layout of an argument.
    kept = {*program.outputs, *(tensor.name for tensor in program.inputs)} if len(boxes) > 1 else ()

    def steps_for(part):
        while True:
            steps = random_schedule(rng, for_planning(part), kept)
            with suppress(ScheduleError):  # a step may suit only the greatest sizes; the search skips those too
                apply_schedule(part, steps)
                return steps

    return joined([Case(box, steps_for(narrowed(program, box))) for box in boxes])


def random_schedule(rng, program, kept_layouts=()):
    """A fault in a step escapes as its own exception, with the schedule so far as `steps`."""
    writer = _Writer(rng, program, kept_layouts)
    try:
        writer.write()
        while True:
            try:
                apply_schedule(program, writer.steps)  # limits on size hold only for a finished schedule
                return writer.steps
            except ScheduleError:
                writer.steps.pop()
    except Exception as error:
        error.steps = writer.steps
        raise


def malformed_step(rng, program, steps):
    """JSON that resembles a step after `steps`."""
    state = apply_schedule(program, steps)
    names = [*state.tensors, *(loop.name for stage in state.scheduled.values() for loop in stage.loops)]
    odd = [None, True, 0, -1, 1, 2**40, 2**64, 1.5, float("nan"), "", "\0", "é" * 300, "\ud800", "a b", "*/", [], {}]
    odd += [[[]], [1], [None], {"op": "split"}, "lambda", "lambda a: a // 0", "lambda *a: a", "lambda a, b: (a, a)"]

    def junk():
        listed = rng.choices(names, k=rng.randrange(4))
        return rng.choice([rng.choice(odd), rng.choice(odd), rng.choice(names), listed, rng.choice(list(STEPS))])

    writer = _Writer(rng, program)
    writer.state, op = state, rng.choice(list(STEPS))
    step = {"op": op, **(writer.fields(op, rng.choice(list(state.scheduled))) if state.scheduled else {})}
    for name in rng.sample([*step, "name", "names", "dtype", "layout", "scope"], rng.randint(1, 2)):
        if rng.random() < 0.15:
            step.pop(name, None)
        else:
            step[name] = junk()
    return junk() if rng.random() < 0.05 else step


class _Writer:
    def __init__(self, rng, program, kept_layouts=()):
        self.rng, self.state, self.steps, self.kept_layouts = rng, initial_state(program), [], kept_layouts

    def write(self):
        if self.chance(0.6):
            for name in list(self.state.scheduled):
                any(self.attempt("rewrite", stage=name, rule=r) for r in self.rng.sample(list(REWRITES), len(REWRITES)))
        for name in list(self.state.scheduled):
            if self.chance(0.25):
                self.attempt("inline", stage=name)
        for op, share in (("hoist", 0.5), ("join", 0.6), ("batch", 0.5), ("follow", 0.6)):
            for name in list(self.state.scheduled):
                if self.chance(share):
                    self.step(op, name)
        # Readers first, so that a stage can be placed in loops that already have their shape.
        for name in reversed(list(self.state.scheduled)):
            if name in self.state.scheduled:
                self.schedule_stage(name)
        for _ in range(self.rng.choice((0, 0, 1, 2, 4, 8)) if self.state.scheduled else 0):
            self.step(self.rng.choice(list(STEPS)), self.rng.choice(list(self.state.scheduled)))

    def schedule_stage(self, name):
        if self.state.stage(name).sparsity and self.chance(0.5):
            return self.sparsely(name)
        if self.chance(0.65):
            any(self.step("compute_at", name) for _ in range(4))
        before = set(self.state.scheduled)
        self.rng.choice((self.tile, self.tile, self.tile, self.scramble, self.scramble, self.plainly))(name)
        for made in [other for other in self.state.scheduled if other not in before]:
            self.rng.choice((self.scramble, self.plainly, self.plainly))(made)
            for op in ("swizzle", "pipeline") if self.state.stage(made).attached else ():
                if self.chance(0.4):
                    self.step(op, made)

    def sparsely(self, name):
        script, rng = Script(self.state, list(self.steps)), self.rng
        with suppress(ScheduleError):
            sparse_loops(script, name, rng.choice((4, 20, 999)), rng.choice((1, 8, 16)), rng.choice(("cores", "grid")))
            self.state, self.steps = script.state, script.steps

    def plainly(self, name):
        self.step(self.rng.choice(("injective", "vectorize", "vectorize", "unroll", "stream")), name)

    def scramble(self, name):
        for op in self.rng.choices(
            ("split", "split", "reorder", "reorder", "fuse", "rfactor"), k=self.rng.randint(1, 5)
        ):
            self.step(op, name)
        self.decorate(name, 0.6)

    def tile(self, name):
        """What a fast kernel looks like: tiles, then reduction loops, then a block of accumulators."""
        tile, group = [], []
        if self.chance(0.12):
            self.step("split", name)
            self.step("rfactor", name)
        for loop in self.loops(name, reduces=False)[::-1][: self.rng.randint(1, 3)]:
            factor = self.rng.choice((2, 3, 4, 6) if tile else (4, 8, 8, 16, 16, 24))
            if self.attempt("split", stage=name, loop=loop, factor=factor):
                tile.insert(0, f"{loop}.i")
        for loop in self.loops(name, reduces=True)[-1:] * self.chance(0.6):
            if self.attempt("split", stage=name, loop=loop, factor=self.rng.choice((2, 4, 4, 4, 8, 16))):
                group = [f"{loop}.i"]
        outer = [loop for loop in self.loops(name, reduces=False) if loop not in tile]
        reducing = [loop for loop in self.loops(name, reduces=True) if loop not in group]
        if self.chance(0.3):
            self.rng.shuffle(outer)
        if reducing and self.chance(0.3):
            outer.insert(self.rng.randint(0, len(outer)), reducing.pop(0))
        inner = self.rng.choice([group + tile] * 4 + [tile[:-1] + group + tile[-1:]] * 2 + [tile + group])
        if any(term.dtype.is_integer for term in self.state.stage(name).terms) and self.chance(0.7):
            inner = tile[:-1] + group + tile[-1:]  # the order that `tensorize` needs
        self.attempt("reorder", stage=name, loops=outer + reducing + inner)
        if self.chance(0.3) and self.attempt("fuse", stage=name, loops=outer[:2]):
            outer[:2] = ["+".join(outer[:2])]
        if inner:
            self.attempt("vectorize", stage=name, loop=inner[-1])
        self.step("tensorize", name)
        if outer and self.chance(0.7):
            self.attempt("cache_write", stage=name, loop=outer[-1], scope=self.rng.choice(("register", *_SCOPES)))
        for loop in inner[::-1]:
            if self.chance(0.7) and self.may_unroll(name, loop):
                self.attempt("unroll", stage=name, loop=loop)
        if outer and self.chance(0.6):
            self.attempt("parallel", stage=name, loop=outer[0])
        self.decorate(name, 0.25)

    def decorate(self, name, share):
        for op in ("vectorize", "cache_write", "unroll", "parallel"):
            if self.chance(share):
                self.step(op, name)
        for loop in self.loops(name) if self.state.stage(name).guarded_term else ():
            if self.chance(0.7):
                self.attempt("narrow", stage=name, loop=loop)
        extras = {
            "partition": 0.4,
            "cache_read": 0.45,
            "prefetch": 0.1,
            "set_layout": 0.1,
            "bind": 0.05,
            "stream": 0.07,
        }
        for op in (*extras, "cache_read", "partition"):
            if self.chance(extras[op] * 0.7):
                self.step(op, name)

    def step(self, op, name):
        fields = self.fields(op, name)
        if op == "set_layout" and fields["tensor"] in self.kept_layouts:
            return False
        return (op != "unroll" or self.may_unroll(name, fields["loop"])) and self.attempt(op, **fields)

    def fields(self, op, name):
        rng, stage, loops = self.rng, self.state.stage(name), self.loops(name) or [""]
        loop, tensor = rng.choice(loops), rng.choice(stage.inputs or [""])
        match op:
            case "split":
                return {"stage": name, "loop": loop, "factor": rng.choice(_FACTORS)}
            case "fuse":
                return {"stage": name, "loops": loops[rng.randrange(max(len(loops) - 1, 1)) :][: rng.choice((2, 2, 3))]}
            case "reorder":
                return {"stage": name, "loops": rng.sample(loops, rng.choice((len(loops), min(len(loops), 2))))}
            case "vectorize" | "tensorize":
                return {"stage": name, "loop": loops[-1] if op == "vectorize" else loops[-2:][0]}
            case "rfactor":
                return {"stage": name, "loop": rng.choice(self.loops(name, reduces=True) or loops)}
            case "batch":
                axis = rng.choice([axis.name for axis in stage.axes] or [""])
                return {"stage": name, "axis": axis, "factor": rng.choice(_FACTORS)}
            case "pipeline":
                return {"stage": name, "buffers": rng.choice((2, 3, 4))}
            case "join" | "follow":
                return {"stage": name, "host": tensor}
            case "parallel" | "unroll" | "partition" | "narrow":
                return {"stage": name, "loop": loop}
            case "bind":
                return {"stage": name, "loop": loop, "to": f"{rng.choice(('block', 'thread'))}.{rng.choice('xyz')}"}
            case "prefetch":
                tensor = rng.choice([*stage.inputs, stage.outputs[0].name])
                return {"stage": name, "tensor": tensor, "loop": loop, "distance": rng.randrange(4)}
            case "compute_at":
                readers = [r for r in self.state.scheduled.values() if r in self.state.readers(stage)] or [stage]
                host = rng.choice([*readers, *(around for r in readers for around, _ in self.state.hosts(r))])
                place = {"stage": name, "host": host.name, "loop": rng.choice(self.loops(host.name) or [""])}
                return place | self.some(scope=(0.2, rng.choice(_SCOPES)))
            case "cache_write":
                return {"stage": name} | self.some(loop=(0.85, loop), scope=(0.5, rng.choice(_SCOPES)))
            case "cache_read":
                wider = (0.2, rng.choice(("f32", "f32", "f64", "i16", "i32")))
                place = self.some(loop=(0.65, loop), dtype=wider, scope=(0.2, rng.choice(_SCOPES)))
                return {"stage": name, "tensor": tensor} | place | self.storage(tensor, 0.5)
            case "set_layout":
                tensor = rng.choice([*stage.inputs, *[stage.outputs[0].name] * 2])
                return {"tensor": tensor} | self.storage(tensor, 0.9, table=self.chance(0.15))
            case "rewrite":
                return {"stage": name, "rule": rng.choice(list(REWRITES))}
        assert op in ("inline", "injective", "stream", "hoist", "swizzle"), f"nothing proposes the step {op}"
        return {"stage": name}

    def storage(self, tensor, share, table=False):
        rank = len(self.state.tensors[tensor].shape) if tensor else 0
        layout = (share if rank else 0, random_layout(self.rng, rank, table))
        return self.some(
            layout=layout, padding=(0.15, self.rng.choice((1, 3, 16))), buffers=(0.1, self.rng.choice((2, 3)))
        )

    def some(self, **fields):
        return {name: value for name, (share, value) in fields.items() if self.chance(share)}

    def may_unroll(self, name, loop):
        extents = infer_nests(self.state)[name].extents
        unrolled = [other.name for other in self.state.stage(name).loops if other.kind is LoopKind.unrolled]
        return prod(extents.get(other, 1) for other in (*unrolled, loop)) <= _MOST_COPIES

    def loops(self, name, reduces=None):
        return [loop.name for loop in self.state.stage(name).loops if reduces in (None, loop.reduces)]

    def chance(self, share):
        return self.rng.random() < share

    def attempt(self, op, **fields):
        self.steps.append({"op": op, **fields})
        try:
            self.state = apply_step(self.state, self.steps[-1])
        except ScheduleError:
            self.steps.pop()
            return False
        return True
