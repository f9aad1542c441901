"""Reading a configuration from YAML or from its built form, and writing either."""

import io
import re
import sys
from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
from msgspec import inspect
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import DuplicateKeyError, RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import RoundTripScanner, ScannerError

from xce.model import envelope, limits
from xce.model.config import Config
from xce.model.config_check import Contradiction, Path, check
from xce.model.decoding import decoding
from xce.model.errors import BadInput, Damaged, suggest
from xce.model.units import DURATION_PATTERN, SIZE_PATTERN, format_duration, format_size, parse_duration, parse_size

BUILT = envelope.Format(b"XCECONF\0", 1, "a built configuration")

_DEPTH = 64  # of keys within keys


class _AsWritten(RoundTripConstructor):
    """The model says what is a number. Left to YAML, a queue called 007 would become 7, and 1.10 would become 1.1."""


for _tag in ("bool", "int", "float", "timestamp"):
    _AsWritten.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


class _Shallow(RoundTripScanner):
    """For each token the scanner looks at every open bracket, so a few thousand of them would take it seconds."""

    def fetch_flow_collection_start(self, *arguments: Any, **named: Any) -> None:
        if self.flow_level >= _DEPTH:
            raise ScannerError(
                problem=f"brackets are nested more than {_DEPTH} deep", problem_mark=self.reader.get_mark()
            )
        super().fetch_flow_collection_start(*arguments, **named)


def build(config: Config) -> bytes:
    return BUILT.wrap(msgspec.msgpack.encode(config, order="deterministic"))


def schema() -> dict[str, Any]:
    document = msgspec.json.schema(Config)
    for section in document["$defs"].values():
        if "properties" in section:
            section["additionalProperties"] = False
    for key in document["$defs"]["Config"]["properties"].values():
        if key.get("pattern") in (DURATION_PATTERN, SIZE_PATTERN):
            key |= {"type": ["string", "integer"], "minimum": 0, "maximum": 0}  # in YAML a bare 0 is a number
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **document}


def to_yaml(settings: object) -> str:
    text, writer = io.StringIO(), YAML()
    writer.width = sys.maxsize  # a line that it folds loses its runs of blanks
    writer.dump(settings, text)
    return text.getvalue()


def parse(data: bytes, source: str) -> Config:
    if data.startswith(BUILT.magic):
        try:
            with decoding(source):
                config = msgspec.msgpack.decode(BUILT.unwrap(data, source), type=Config)
        except Damaged as error:
            raise BadInput(str(error)) from None
        check(config)
        return config
    document = _load_yaml(data, source)
    try:
        config = msgspec.convert(_read(document, inspect.type_info(Config), (), count(1)), Config)
        check(config)
    except Contradiction as error:
        raise BadInput(f"{source}:{_line_of(document, error.path)}: {error}") from None
    return config


def _load_yaml(data: bytes, source: str) -> object:
    reader = YAML()
    reader.Constructor, reader.Scanner = _AsWritten, _Shallow
    try:
        return reader.load(data)
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = error.problem or error.context
        if isinstance(error, DuplicateKeyError):
            problem = problem.partition(" with value")[0]
        elif problem.startswith("but "):
            problem = f"{error.context}, {problem}"
        elif "but got '['" in problem or "alias" in f"{error.context} {problem}":
            problem += ". Put a pattern such as '*' or 'node[01-16]' in quotes"
        elif "'\\t'" in problem:
            problem = "found a tab, but YAML is indented with spaces"
        elif problem.startswith("mapping values"):
            problem = "unexpected colon. Check the indentation, and that a plain space follows the colon above"
        raise BadInput(f"{source}:{line}: {problem}.") from None
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise BadInput(f"{source}:{line}: this is not text in UTF-8: {error.reason}.") from None
    except (YAMLError, ValueError, TypeError, RecursionError, AssertionError) as error:  # the library raises them all
        problem = str(error).partition("\n")[0] or "it is malformed"
        raise BadInput(f"{source} cannot be read as YAML: {problem}.") from None


def _line_of(document: object, path: Path) -> int:
    """The line of the deepest key of `path` that the file spells out."""
    line = 0
    for name in path:
        if not isinstance(document, CommentedMap):
            break
        key = next((key for key in document.lc.data or () if str(key) == name), None)
        if key is None:
            break
        line, document = document.lc.key(key)[0], document[key]
    return line + 1


def _read(value: object, kind: inspect.Type, path: Path, seen: Iterator[int]) -> object:
    """Checks a YAML value against the model. msgspec would too, but its errors name no dictionary key."""
    if len(path) > _DEPTH:
        raise Contradiction(path[:2], f"is nested more than {_DEPTH} deep.")
    if not isinstance(kind, inspect.Metadata | inspect.UnionType) and next(seen) > limits.CONFIG_VALUES:
        raise Contradiction(path[:1], f"with its aliases, this is past the limit of {limits.CONFIG_VALUES:,} values.")
    match kind:
        case inspect.Metadata():
            return _read(value, kind.type, path, seen)
        case inspect.UnionType():  # of one type and None
            return None if value is None else _read(value, kind.types[0], path, seen)
        case inspect.StructType():
            fields = {field.name: field.type for field in kind.fields}
            settings = _mapping(value, path)
            for key in settings:
                if key not in fields:
                    raise Contradiction((*path, key), f"unknown key. {suggest(key, fields)}")
            return {key: _read(each, fields[key], (*path, key), seen) for key, each in settings.items()}
        case inspect.DictType():
            return {
                _read(key, kind.key_type, (*path, key), seen): _read(each, kind.value_type, (*path, key), seen)
                for key, each in _mapping(value, path).items()
            }
        case inspect.VarTupleType():
            if not isinstance(value, list):
                raise Contradiction(path, "expected a list, such as [a, b].")
            return sorted({str(_read(each, kind.item_type, path, seen)) for each in value})  # each is a set of names
    if value is None or isinstance(value, dict | list):
        raise Contradiction(path, "has no value." if value is None else "expected a single value.")
    try:
        return _scalar(str(value), kind)
    except BadInput as error:
        raise Contradiction(path, str(error)) from None


def _mapping(value: object, path: Path) -> dict[str, object]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise Contradiction(path or ("the file",), "expected lines like 'key: value', with a space after the colon.")
    if None in value:
        raise Contradiction(path or ("the file",), "a key is empty or null; put a name like 'null' in quotes.")
    return {str(key): each for key, each in value.items()}


def _scalar(text: str, kind: inspect.Type) -> object:
    if not isinstance(kind, inspect.StrType):
        text = text.strip()
    match kind:
        case inspect.BoolType():
            if text.lower() not in ("true", "false", "yes", "no", "on", "off"):
                raise BadInput(f"'{text}' is neither true nor false.")
            return text.lower() in ("true", "yes", "on")
        case inspect.LiteralType(values=values):
            spellings = {str(each).lower(): each for each in values}
            if (word := text.lower().removeprefix("sig")) not in spellings:
                raise BadInput(f"'{text}' is not one of {', '.join(map(str, values))}.")
            return spellings[word]
        case inspect.IntType(ge=int(least), le=int(most)):
            if not re.fullmatch("[-+]?[0-9]{1,30}", text):
                raise BadInput(f"'{text}' is not a whole number.")
            if not least <= int(text) <= most:
                raise BadInput(f"must be at least {least}." if int(text) < least else f"must be at most {most}.")
            return int(text)
        case inspect.FloatType(le=int(most)):
            if not re.fullmatch(r"[0-9]{0,20}\.?[0-9]{1,20}", text) or float(text) > most:
                raise BadInput(f"'{text}' is not a number from 0 to {most}, such as 7.5.")
            return float(text)
        case inspect.StrType() if kind.pattern == DURATION_PATTERN:
            return format_duration(parse_duration(text))  # one spelling, so equal settings build to equal bytes
        case inspect.StrType() if kind.pattern == SIZE_PATTERN:
            size = parse_size(text)
            return format_size(size) if parse_size(format_size(size)) == size else f"{size}B"
        case inspect.StrType():
            if kind.pattern == limits.IDENTIFIER and not re.fullmatch(kind.pattern, text):
                raise BadInput(f"'{text}' is not a valid name: {limits.IDENTIFIER_RULE}.")
            if kind.max_length and len(text) > kind.max_length:
                raise BadInput(f"is longer than the limit of {kind.max_length} characters.")
            # JSON spells an emoji as two escapes, which YAML leaves apart.
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    raise TypeError(f"the configuration reader does not know {kind}")
