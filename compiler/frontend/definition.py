"""Reads a definition's signature and statements into a program. `expressions.py` reads the expressions."""

import ast
from dataclasses import replace
from math import prod
from pathlib import Path

from compiler import externs
from compiler.frontend import limits
from compiler.frontend.assembly import assemble
from compiler.frontend.expressions import TYPES, Scope, suggest_type_or
from compiler.frontend.layouts import read_layout
from compiler.frontend.names import Names
from compiler.frontend.promotion import typed
from compiler.frontend.recurrences import ForBlock, heading, step_positions
from compiler.frontend.syntax import Refusal, at, items, plain_arguments, quote, suggest
from compiler.frontend.text import reading
from compiler.frontend.work import evaluations
from compiler.ir.expr import Axis
from compiler.ir.ordering import Stage
from compiler.ir.program import Compute, Layout, Program, Recurrence, Tensor
from compiler.ir.sizes import capacities, varies
from compiler.printer import declaration
from compiler.ranges import Params


def parse(source: str, params: Params, extern_folder: str | Path | None = None) -> Program:
    """Read a definition, which is never executed. Raises `DefinitionError`."""
    with reading(source) as statements:
        match _without_strings(statements):
            case [ast.FunctionDef() as function]:
                with at(function):
                    return _Reader(function, params, extern_folder).program()
            case []:
                raise Refusal("the source is empty; a definition is one function, `def name(X: f32[N]): …`")
            case [ast.FunctionDef(), stray, *_] | [stray, *_]:
                raise Refusal(f"a definition is one function and nothing else, so {quote(stray)} cannot be here", stray)
        raise AssertionError


def _without_strings(statements: list[ast.stmt]) -> list[ast.stmt]:
    def is_string(node: ast.stmt) -> bool:
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)

    return [statement for statement in statements if not is_string(statement)]


class _Reader:
    def __init__(self, function: ast.FunctionDef, params: Params, folder: str | Path | None) -> None:
        self.function, self.extern_folder = function, folder
        self.names = Names(function, params)
        self.scope = Scope(self.names)
        self.stages: list[Stage] = []
        self.layouts: dict[str, tuple[Layout, ast.AST]] = {}
        self.declarations: dict[str, ast.AST] = {}
        self.bytes = self.operations = 0

    def program(self) -> Program:
        function = self.function
        for extra in (*function.decorator_list, function.returns):
            if extra:
                raise Refusal("a definition has no decorator and no return annotation; its types are inferred", extra)
        limits.require(len(function.args.args), limits.INPUTS, "inputs")
        inputs = [self._input(argument) for argument in plain_arguments(function.args)]
        body = _without_strings(function.body)
        for statement in body:
            if isinstance(statement, ast.Return):
                break
            with at(statement):
                self._statement(statement)
        else:
            raise Refusal("the definition must end by naming its outputs, as in `return Y`", function.body[-1])
        if statement is not body[-1]:
            raise Refusal("nothing can follow `return`", body[body.index(statement) + 1])
        for name, line in self.declarations.items():
            if name in self.names.declared:
                raise Refusal(f"`{name}` is declared but never assigned, as in `{name} = extern.sort(A)`", line)
        outputs = self._outputs(statement, inputs)
        for name, (_, place) in self.layouts.items():
            if name not in outputs and self.names.tensors[name] not in inputs:
                raise Refusal(f"only inputs and outputs have a layout, and `{name}` is neither", place)
        self.names.require_all_used()
        layouts = {name: layout for name, (layout, _) in self.layouts.items()}
        program = assemble(function.name, inputs, self.stages, outputs, layouts)
        return replace(program, sizes=tuple(self.names.sizes.values()))

    def _input(self, argument: ast.arg) -> Tensor:
        with at(argument):
            self.names.require_new(argument.arg)
            match argument.annotation:
                case None:
                    raise Refusal(f"`{argument.arg}` needs a type and a shape, as in `{argument.arg}: f32[M, N]`")
                case ast.Subscript(ast.Name("const"), inner):
                    return self._define(replace(self._annotated(argument.arg, inner), const=True))
                case annotation:
                    return self._define(self._annotated(argument.arg, annotation))

    def _annotated(self, name: str, annotation: ast.expr) -> Tensor:
        match annotation:
            case ast.Subscript(ast.Name(kind), sizes) if kind in TYPES:
                return Tensor(name, TYPES[kind], tuple(map(self.scope.size, items(sizes))))
            case ast.Subscript(ast.Name("const")):
                raise Refusal("`const` goes once around an input's type, as in `const[f32[M, N]]`", annotation)
            case ast.Subscript(ast.Name(kind)):
                advice = suggest_type_or(kind, ["const"]) or f"; the types are {', '.join(TYPES)}"
                raise Refusal(f"unknown type `{kind}`{advice}", annotation)
        raise Refusal(f"write a type as `f32[M, N]`, or `f32[()]` for a scalar, not {quote(annotation)}", annotation)

    def _define(self, tensor: Tensor) -> Tensor:
        limits.require(len(tensor.shape), limits.RANK, f"axes of `{tensor.name}`")
        limits.require_storable(f"`{tensor.name}`", tensor.shape, tensor.dtype)
        self.bytes += prod(capacities(tensor.shape)) * tensor.dtype.bytes
        limits.require(self.bytes, limits.TOTAL_BYTES, "bytes in all tensors")
        self.names.tensors[tensor.name] = tensor
        return tensor

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Subscript(ast.Name(name), axes)], value):
                self._stage(name, axes, value)
            case ast.Assign([targets], ast.Call(ast.Attribute(ast.Name("extern"))) as call):
                self._extern(items(targets), call)
            case ast.Assign([ast.Name(name)], value):
                if any(isinstance(part, ast.Subscript) for part in ast.walk(value)):
                    raise Refusal(f"a stage names its axes, as in `{name}[i:N] = …`, or `{name}[()] = …` for a scalar")
                self.names.derive(name, self.scope.number(value))
            case ast.AnnAssign(ast.Name(name) as target, annotation, assigned):
                if assigned and not isinstance(assigned, ast.Call):
                    raise Refusal(f"only an extern call's outputs are declared so; write a stage as `{name}[i:N] = …`")
                self.names.require_new(name)
                if name in self.declarations:
                    raise Refusal(f"`{name}` is already declared")
                self.names.declared[name], self.declarations[name] = self._annotated(name, annotation), statement
                if assigned:
                    self._statement(ast.Assign([target], assigned, lineno=statement.lineno))
            case ast.Expr(ast.Call(ast.Name("layout"), [ast.Name(name) as target, description], [])):
                if name in self.layouts:
                    raise Refusal(f"`{name}` already has a layout")
                with at(target):
                    tensor = self.names.declared.get(name) or self.names.tensor(name)
                self.layouts[name] = read_layout(description, tensor, self.scope), statement
            case ast.Expr(ast.Call(ast.Name("layout"))):
                raise Refusal('`layout` takes a tensor and a name or a lambda, as in `layout(X, "nc-1024-2d")`')
            case ast.For():
                self._block(statement)
            case ast.AugAssign():
                raise Refusal("each name is assigned once; accumulate with a reduction, as in `sum[k:K](…)`")
            case _:
                raise Refusal(
                    f"{quote(statement)} is not part of the language; a statement is a stage (`Y[i:N] = …`), a "
                    "derived number, a declaration, an extern call, a `for` block, a `layout` or the `return`"
                )
        limits.require(len(self.stages), limits.STAGES, "stages")

    def _block(self, block: ast.For) -> None:
        variable, steps, is_reversed = heading(block)
        recurrence, outside = Recurrence(len(self.stages), variable, is_reversed), self.scope
        found = ForBlock(recurrence, Axis(variable, outside.size(steps)), step_positions(block, variable))
        self.scope = replace(outside, block=found)
        for statement in _without_strings(block.body):
            with at(statement):
                self._statement(statement)
        self.scope = outside

    def _stage(self, name: str, subscript: ast.expr, value: ast.expr) -> None:
        self.names.require_new(name)
        block, declared = self.scope.block, self.names.declared.get(name)
        if declared and not block:
            raise Refusal(
                f"`{name}` is declared for an extern call; a stage needs no declaration outside a `for` block"
            )
        axes = self.scope.axes(subscript)
        body = typed(self.scope.over(axes).value(value))
        tensor = Tensor(name, body.dtype, tuple(axis.extent for axis in axes))
        if declared and self.names.declared.pop(name) != tensor:
            advice = "" if declared.dtype is body.dtype else f"; cast it, as in `{declared.dtype.name}(…)`"
            raise Refusal(f"the declaration is `{declaration(declared)}`, but this is `{declaration(tensor)}`{advice}")
        stage = Compute(self._define(tensor), axes, body, block.recurrence if block else None)
        self.names.meter.spend(self.names.meter.complexity(body).nodes)
        self.operations += evaluations(stage)
        limits.require(self.operations, limits.OPERATIONS, "operations in one call")
        self.stages.append(stage)

    def _extern(self, targets: list[ast.expr], call: ast.Call) -> None:
        assert isinstance(call.func, ast.Attribute)
        function, registered = call.func.attr, externs.registered(self.extern_folder)
        if function not in registered:
            near = suggest(function, registered) or f"; the registered ones are {', '.join(sorted(registered))}"
            raise Refusal(f"no extern function `{function}` is registered{near}", call)
        if call.keywords:
            raise Refusal("an extern function takes only tensors; the declared outputs give it its sizes", call)
        inputs, outputs = [self._whole_tensor(argument) for argument in call.args], []
        for target in targets:
            if not isinstance(target, ast.Name):
                raise Refusal("an extern call assigns whole tensors, as in `S = extern.sort(A)`", target)
            with at(target):
                self.names.require_new(target.id)
                if target.id not in self.names.declared:
                    raise Refusal(f"declare `{target.id}` above this line, as in `{target.id}: f32[M, N]`")
                outputs.append(self._define(self.names.declared.pop(target.id)))
        for tensor in (tensor for tensor in inputs + outputs if varies(*tensor.shape)):
            raise Refusal(f"`extern.{function}` is built for fixed shapes, but that of `{tensor.name}` varies", call)
        try:
            stage = externs.specialise(registered[function], inputs, outputs, len(self.stages))
        except externs.ExternError as error:
            raise Refusal(f"`extern.{function}`: {error}", call) from None
        limits.require(stage.scratch_bytes, limits.TOTAL_BYTES, "bytes of scratch")
        self.stages.append(stage)

    def _whole_tensor(self, node: ast.expr) -> Tensor:
        if not isinstance(node, ast.Name):
            raise Refusal(f"a whole tensor's name is needed here; make {quote(node)} a stage of its own", node)
        with at(node):
            return self.names.tensor(node.id)

    def _outputs(self, statement: ast.Return, inputs: list[Tensor]) -> list[str]:
        outputs: list[str] = []
        for node in items(statement.value) if statement.value else []:
            tensor = self._whole_tensor(node)
            if tensor in inputs or tensor.name in outputs:
                cause = "is an input" if tensor in inputs else "is returned twice"
                copy = f"`Copy[i:N] = {tensor.name}[i]`"
                raise Refusal(f"`{tensor.name}` {cause}; each output is a stage of its own, such as {copy}", node)
            outputs.append(tensor.name)
        if not outputs:
            raise Refusal("`return` must name at least one output", statement)
        return outputs
