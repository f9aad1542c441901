"""The parts of the surface that the product declares: in its parsers, schemas, signatures and types."""

import argparse
import ast
import dataclasses
import inspect
import json
import re
import subprocess
import tomllib
import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import product
from pathlib import Path

import xce
from tests.harness import BIN
from tests.release import records
from tests.release.surface import requires, section
from xce.api import app
from xce.cli import completion, main
from xce.compat import dialect
from xce.compat.options import is_required
from xce.model import config_file
from xce.scheduler import verdict
from xce.sim.debugger import Debugger
from xce.state.effects import EventName

PACKAGE = Path(xce.__file__).parent
INTERNAL = "XCE_INTERNAL_"


def programs():
    for program in tomllib.loads((PACKAGE.parents[1] / "pyproject.toml").read_text())["project"]["scripts"]:
        if program != dialect.INTERPRETER:
            text = subprocess.run([BIN / program, "--help"], capture_output=True, text=True, check=True).stdout
            if alias := re.match(r"usage: (xce [a-z]+) ", text):
                yield program, f"is {alias[1]}"
            else:
                yield program, *(f"has {command}" for command in re.findall(r"(?m)^  ([a-z]+)  ", text))


def commands():
    for name, (module, _) in (main.JOBS | main.CLUSTER | main.DAEMONS).items():
        yield from of_parser(f"xce {name}", completion._parser_of(module, name))
    yield "xce sim replay -i prompt", *(f"has {name[3:]}" for name in vars(Debugger) if name.startswith("do_"))


def of_parser(command, parser):
    needed, place = [], 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subcommand in action.choices.items():
                yield from of_parser(f"{command} {name}", subcommand)
            continue
        if action.option_strings and (action.help is argparse.SUPPRESS or action.dest == "help"):
            continue
        names = action.option_strings or [f"argument {(place := place + 1)}"]
        if action.required and action.nargs not in ("*", argparse.REMAINDER):
            needed.append(names[-1])
        takes = {0: "flag", None: "one value", "?": "optional value"}.get(action.nargs, "several values")
        is_plain = isinstance(action.default, str | int) and action.default not in (False, "", argparse.SUPPRESS)
        if not action.option_strings:  # an operand may come to take more
            takes = takes == "several values" and takes
        traits = [takes, is_plain and action.nargs != 0 and f"default {action.default}"]
        traits += isinstance(action, argparse._AppendAction) and "repeatable", *_choices(action.choices or ())
        for name in names:
            yield f"{command} {name}", *traits
    yield command, requires(needed)


def _choices(values):
    return (f"can be {value}" for value in values)


def dialect_commands(name):
    spoken = dialect.dialect(name)
    yield "xce compat env", *(f"sets {variable}" for variable in spoken.exports)
    for command in sorted(
        spoken.commands.keys() & {path.name for path in Path(dialect.commands_folder(name)).iterdir()}
    ):
        yield (command,)
        for option in spoken.load(command)[0].options:
            if option.support != "refused":
                takes = "one value" if is_required(option.value) else "optional value" if option.value else "flag"
                for spelling in option.names:
                    yield f"{command} {spelling}", takes, option.support == "works" and "works"


def dialect_fields():
    lsf, queue, info, accounting = (
        import_module(f"xce.compat.{name}") for name in ("lsf.fields", "slurm.queue", "slurm.info", "slurm.accounting")
    )
    yield "bjobs", *lsf.FIELDS, *lsf.ALIASES
    yield "squeue", *queue.FIELDS
    yield "sinfo", *info.FIELDS
    yield "sacct", *accounting.fields()


def routes():
    document = app._document()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route, parameters = f"{method.upper()} {path}", operation.get("parameters", ())
            yield route, requires(sorted(each["name"] for each in parameters if each["required"]))
            for parameter in parameters:
                yield f"{route} {parameter['name']}", f"in the {parameter['in']}", *_input(parameter["schema"])
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield route, f"takes {_type(content['schema'])}"
            for status, reply in operation["responses"].items():
                forms = [
                    _type(content["schema"]) if kind == "application/json" else kind
                    for kind, content in reply.get("content", {}).items()
                ]
                yield route, int(status) < 400 and " ".join(["answers", status, *forms])


def bodies():
    yield from of_bodies(app._document())
    yield "Event.event", *_choices(typing.get_args(EventName))
    yield "Obstacle.kind", *_choices(verdict._KINDS.values())


def of_bodies(document):
    def within(part):
        for name in set(re.findall(r"#/components/schemas/(\w+)", json.dumps(part))):
            yield from (name, *within(schemas[name]))

    schemas = document["components"]["schemas"]
    taken = {*within([each.get("requestBody") for path in document["paths"].values() for each in path.values()])}
    for name, schema in schemas.items():
        needed = schema.get("required", ())
        yield name, name in taken and requires(sorted(needed)), *_choices(schema.get("enum", ()))
        for field, its in schema.get("properties", {}).items():
            if name in taken:
                yield f"{name}.{field}", *_input(its)
            else:
                yield f"{name}.{field}", _type(its), *_values(its), field in needed and "always there"


def configuration():
    document = config_file.schema()

    def keys(path, schema, within):
        for each in _alternatives(schema):
            if isinstance(entry := each.get("additionalProperties"), dict):
                yield from keys([*path, "NAME"], entry, within)
            elif "$ref" in each and (name := _type(each)) not in within:
                definition = document["$defs"][name]
                yield ".".join(path) or "the file", requires(definition["required"])
                for key, its in definition["properties"].items():
                    yield ".".join([*path, key]), *_input(its, named=False)
                    yield from keys([*path, key], its, {*within, name})

    return keys([], document, set())


def _alternatives(schema):
    return schema.get("anyOf") or schema.get("oneOf") or [schema]


def _type(schema, named=True):
    """Of a JSON schema. The names of the configuration's sections are not public."""
    if (alternatives := _alternatives(schema)) != [schema]:
        return " or ".join(sorted(_type(each, named) for each in alternatives))
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2] if named else "section"
    kind = schema.get("type", "string" if "enum" in schema else "anything")
    if inner := schema.get("items") or schema.get("additionalProperties"):
        return f"{kind} of ({_type(inner, named)})"
    return schema.get("format") or (kind if isinstance(kind, str) else " or ".join(sorted(kind)))


def _forms(schema, named):
    """Each type that it allows, with no `or` left in any."""
    for each in _alternatives(schema):
        if each is not schema:
            yield from _forms(each, named)
        elif inner := each.get("items") or each.get("additionalProperties"):
            yield from (f"{each['type']} of {form}" for form in _forms(inner, named))
        else:
            yield from _type(each, named).split(" or ")


def _input(schema, named=True):
    return *(f"takes {form}" for form in _forms(schema, named)), *_values(schema)


def _values(schema):
    if isinstance(schema.get("default"), str | int | float):
        yield f"default {json.dumps(schema['default'])}"
    for each in _alternatives(schema):
        yield from _choices(value for value in each.get("items", each).get("enum", ()) if value is not None)


def python():
    for name in xce.__all__:
        yield from of_object(f"xce.{name}", getattr(xce, name))


def of_object(name, thing):
    if not inspect.isclass(thing):
        yield from _of_function(name, thing) if callable(thing) else [(name, type(thing).__name__)]
    elif typing.is_typeddict(thing):
        yield name, requires(sorted(thing.__required_keys__))
        yield from ((f"{name}.{field}", *_input_hint(hint)) for field, hint in typing.get_type_hints(thing).items())
    else:
        yield name, *(f"derives from {base.__name__}" for base in thing.__mro__[1:-1])
        yield from ((f"{name}.{field}", *_hint(hint)) for field, hint in typing.get_type_hints(thing).items())
        if dataclasses.is_dataclass(thing) or issubclass(thing, Exception):
            return  # only XCE makes these
        yield from _of_function(name, thing)
        for member, function in inspect.getmembers(thing, inspect.isfunction):
            if member in ("__enter__", "__exit__"):
                yield name, f"has {member}"
            elif not member.startswith("_"):
                yield from _of_function(f"{name}.{member}", function)


def _of_function(name, function):
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    yield (
        f"{name}()",
        requires([each.name for each in parameters if each.default is each.empty and each.kind not in stars]),
    )
    if signature.return_annotation is not signature.empty:
        yield f"{name}()", "returns {}".format(*_hint(signature.return_annotation))
    for place, each in enumerate(parameters, 1):
        subject = f"{name}({stars.get(each.kind, '')}{each.name})"
        yield subject, each.kind < each.KEYWORD_ONLY and f"argument {place}"
        yield subject, each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and "keyword"
        yield subject, each.default is not each.empty and f"default {each.default!r}"
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield subject, *(f"has {key}" for key in typing.get_args(each.annotation)[0].__annotations__)
        elif each.annotation is not each.empty:
            yield subject, *_input_hint(each.annotation)


def _hint(hint):
    """Its text, which is the same under every Python, and then the values of its literals."""
    values = []

    def text(part):
        origin, arguments = typing.get_origin(part), typing.get_args(part)
        if origin is typing.Literal:
            values.extend(arguments)
            return "str"
        if origin in (typing.Union, type(int | str)):
            return " or ".join(sorted(map(text, arguments)))
        if arguments:
            return f"{text(origin)}[{', '.join(map(text, arguments))}]"
        if isinstance(part, list):
            return f"[{', '.join(map(text, part))}]"
        return "None" if part is type(None) else "..." if part is ... else getattr(part, "__name__", repr(part))

    return text(hint), *_choices(values)


def _input_hint(hint):
    def forms(part):
        origin, arguments = typing.get_origin(part), typing.get_args(part)
        if origin in (typing.Union, type(int | str)):
            return [form for each in arguments for form in forms(each)]
        if origin in (Iterable, Sequence, Mapping):
            return [f"{origin.__name__}[{', '.join(each)}]" for each in product(*map(forms, arguments))]
        return _hint(part)[:1]

    return *(f"takes {form}" for form in forms(hint)), *_hint(hint)[1:]


def variables_read():
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for named in filter(None, map(_what_is_read, ast.walk(ast.parse(path.read_text())))):
            with suppress(NameError):  # a helper's parameter, which its callers name
                scope = {} if isinstance(named, ast.Constant) else vars(import_module(module))
                value = eval(ast.unparse(named), dict(scope))
                for variable, option in value.items() if isinstance(value, dict) else [(value, None)]:
                    if not variable.startswith(INTERNAL):
                        yield variable, option and f"stands for {option}"


def _what_is_read(node):
    """The expression that names a variable, or a table of them."""
    match node:
        case ast.Call(func, [_, _, table]) if ast.unparse(func).endswith("from_variables"):
            return table
        case ast.Call(func, [name, *_]) if re.search(r"(os\.environ\.get|\bsetting|\bis_on)$", ast.unparse(func)):
            return name
        case ast.Subscript(within, name, ast.Load()) | ast.Compare(name, [ast.In()], [within]):
            return name if ast.unparse(within) == "os.environ" else None
    return None


SECTIONS = {
    "programs": programs,
    "commands": commands,
    "LSF's commands": lambda: dialect_commands("lsf"),
    "Slurm's commands": lambda: dialect_commands("slurm"),
    "fields of their listings": dialect_fields,
    "routes": routes,
    "bodies of requests and replies": bodies,
    "configuration": configuration,
    "Python": python,
    "variables that XCE reads": variables_read,
    "stored records and messages": records.everything,
}


def derive():
    return {title: section(entries()) for title, entries in SECTIONS.items()}
