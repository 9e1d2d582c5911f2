"""Lists what a program can depend on: names, parameters with their defaults, and fields."""

import dataclasses
import enum
import inspect
import typing
from pathlib import Path


def _parameters(function):
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty, default=_default(parameter.default))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def _default(value):
    is_class = inspect.isclass(value) and value is not inspect.Parameter.empty
    return value.__name__ if is_class else value


def describe(name, value):
    if typing.is_typeddict(value):
        yield from (f"{name}[{key!r}]" for key in value.__annotations__)
    elif isinstance(value, enum.EnumMeta):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
    elif dataclasses.is_dataclass(value):
        fields = {field.name: field for field in dataclasses.fields(value)}
        yield f"{name}({', '.join(key for key, field in fields.items() if not field.kw_only)})"
        for key, field in fields.items():
            has_default = field.default is not dataclasses.MISSING
            yield f"{name}.{key}" + (f" = {field.default!r}" if has_default else "")
        for key, member in vars(value).items():
            if not key.startswith("_") and key not in fields:
                yield f"{name}.{key}{_parameters(member) if callable(member) else ''}"
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield f"{name}: {value.__base__.__name__}"
    else:
        yield name + _parameters(value)


def names(*modules):
    return [
        line
        for module in modules
        for name in module.__all__
        for line in describe(f"{module.__name__}.{name}", getattr(module, name))
    ]


def assert_pinned(lines, path: Path):
    pinned = path.read_text().splitlines()
    assert not [line for line in pinned if line not in lines], "released, and must keep working"
    assert not [line for line in lines if line not in pinned], f"add to {path}, or make private"
