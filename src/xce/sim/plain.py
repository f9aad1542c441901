"""Records as plain JSON values with every field named, and back. XCE's own formats store fields by position."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct, inspect

from xce.model.errors import suggest
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.state.snapshot import JobPages

T = TypeVar("T")


class Misfit(ValueError):
    """A value is not what its place calls for."""


def to_plain(value: object) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, JobPages):
        return [to_plain(job) for job in value]
    if isinstance(value, Struct):
        fields = {name: to_plain(getattr(value, name)) for name in value.__struct_fields__}
        tag = value.__struct_config__.tag
        return fields if tag is None else {"type": tag, **fields}
    if isinstance(value, dict):
        return {key: to_plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(each) for each in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def from_plain(value: dict[str, object], kind: type[T]) -> T:
    return cast(T, _build(value, _type_info(kind)))


def _build(value: object, kind: inspect.Type) -> object:
    """Builds the records within a value, innermost first. What does not fit is passed on, for msgspec to refuse."""
    if isinstance(kind, inspect.Metadata):
        return _build(value, kind.type)
    if isinstance(kind, inspect.UnionType):
        return None if value is None else _build(value, _member(value, kind.types))
    if isinstance(kind, inspect.StructType) and kind.cls is JobPages:
        if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
            raise Misfit("the jobs must be a list of objects")
        return JobPages.of(from_plain(each, Job) for each in value)
    if isinstance(value, dict):
        if isinstance(kind, inspect.StructType):
            return _struct(value, kind)
        if isinstance(kind, inspect.DictType):
            return {key: _build(each, kind.value_type) for key, each in value.items()}
    elif isinstance(value, list):
        if isinstance(kind, inspect.ListType | inspect.VarTupleType):
            return [_build(each, kind.item_type) for each in value]
    elif isinstance(value, str) and isinstance(kind, inspect.BytesType):
        return value.encode(errors="surrogateescape")
    return value


def _member(value: object, members: Iterable[inspect.Type]) -> inspect.Type:
    kinds = [kind for kind in members if not isinstance(kind, inspect.NoneType)]
    tagged = {str(kind.tag): kind for kind in kinds if isinstance(kind, inspect.StructType) and kind.tag}
    if not tagged:
        return kinds[0]
    tag = str(value.get("type") if isinstance(value, dict) else value)
    if tag not in tagged:
        raise Misfit(f"there is no type '{tag[:40]}' here. Choose from: {', '.join(tagged)}")
    return tagged[tag]


def _struct(value: dict[str, object], kind: inspect.StructType) -> object:
    what = kind.cls.__name__
    fields: dict[str, object] = {} if kind.tag is None else {"type": kind.tag}
    for field in kind.fields:
        if field.name in value:
            fields[field.name] = _build(value[field.name], field.type)
        elif field.required:
            raise Misfit(f"the {what} has no '{field.name}'")
        else:
            fields[field.name] = (
                field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            )
    if unknown := value.keys() - fields.keys():
        name = min(unknown)
        raise Misfit(f"the {what} has an unknown key '{name[:40]}'. {suggest(name, fields)}")
    try:
        shaped = [*fields.values()] if kind.array_like else fields
        record = msgspec.convert(shaped, kind.cls, str_keys=True, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        named = re.sub(r"`\$\[([0-9]+)\]", lambda match: f"`$.{[*fields][int(match[1])]}", str(error))
        raise Misfit(named.replace("`$", f"`{what}")) from None
    if isinstance(record, IndexSet) and (len(record.bounds) % 2 or record != IndexSet.of_ranges(record.ranges())):
        raise Misfit("the bounds of an IndexSet must be ascending pairs that add up to its size")
    return record


_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)
