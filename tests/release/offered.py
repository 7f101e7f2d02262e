"""Lists what the importable Tilewright offers, one fact to a line, so that two versions can be compared as sets.

This runs under the release as well as under today's code, so it imports nothing from `tests`.
"""

import argparse
import inspect

import tilewright
from compiler.frontend import computation_key, parse
from compiler.library import operators
from service.cli.parser import build_parser
from service.settings import Settings
from tuner.reference import expect

REQUIRED = " is required"


def offered(openapi, kernel, model):
    """`openapi` is a server's document, and `kernel` and `model` are loaded bundles."""
    facts = [f"setting {name}" for name in Settings.model_fields]
    for name in tilewright.__all__:
        facts += _python(name, getattr(tilewright, name))
    for name, value in {"kernel": kernel, "kernel.entry": kernel.entry, "model": model}.items():
        facts += _members(name, value)
    facts += [*_python("parse", parse), *_python("expect", expect)]
    return sorted({*facts, *_command_line("tilewright", build_parser()), *_routes(openapi), *_library()})


def _python(name, value):
    yield name
    if inspect.isclass(value):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__ if _is_public(base))
        yield from _members(name, value)
    if inspect.isroutine(value) or value is tilewright.Client:
        yield from _parameters(name, inspect.signature(value))


def _is_public(base):
    return base.__module__ == "builtins" or base.__name__ in tilewright.__all__


def _members(name, owner):
    for member in dir(owner):
        if not member.startswith("_") or member in ("__call__", "__enter__"):
            value = getattr(owner, member)
            is_ours = getattr(value, "__module__", "") and value.__module__.startswith("tilewright")
            yield from _python(f"{name}.{member}", value) if is_ours else [f"{name}.{member}"]


def _parameters(name, signature):
    for position, parameter in enumerate(signature.parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {parameter.kind.description} arguments"
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}) is at position {position}"
        default = REQUIRED if parameter.default is parameter.empty else f" defaults to {parameter.default!r}"
        yield f"{name}({parameter.name})"
        yield f"{name}({parameter.name}){default}"


def _command_line(command, parser):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb, its_parser in action.choices.items():
                yield from _command_line(f"{command} {verb}", its_parser)
            continue
        for word in action.option_strings or [f"<{action.dest}>"]:
            yield f"{command} {word} takes {action.nargs} values"
            yield from (f"{command} {word} {choice}" for choice in action.choices or ())
            yield from [f"{command} {word}{REQUIRED}"] * action.required


def _routes(openapi):
    schemas = openapi["components"]["schemas"]
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            for parameter in operation.get("parameters", ()):
                yield from _fields(f"{route} ?{parameter['name']}", parameter["schema"], schemas)
                yield from [f"{route} ?{parameter['name']}{REQUIRED}"] * parameter["required"]
            for part, message in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in message.get("content", {}).items():
                    facts = _fields(f"{route} {part} {media_type} ", content.get("schema", {}), schemas)
                    # A reply may promise more fields than it did, but a request may not demand more.
                    yield from (fact for fact in facts if part == "body" or not fact.endswith(REQUIRED))


def _fields(place, schema, schemas):
    yield place
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        yield from _fields(place, schemas.get(name, {}), schemas | {name: {}})  # a schema may contain itself
    yield from (f"{place} may be {value}" for value in [*schema.get("enum", ()), schema.get("type")] if value)
    yield from (f"{place}.{name}{REQUIRED}" for name in schema.get("required", ()))
    for name, field in schema.get("properties", {}).items():
        yield from _fields(f"{place}.{name}", field, schemas)
    for inner in [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        yield from _fields(place, inner, schemas)


def _library():
    """Stored kernels are found by the key of their computation, so the keys must not change either."""
    for name, operator in operators().items():
        yield f"operator {name} has the key {computation_key(parse(operator.source, operator.defaults))}"
