"""The expressions of --select, such as `type == x86_64 && (mem >= 64G || group == big)`."""

import operator
import re
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from xce.model import limits
from xce.model.errors import BadInput, suggest
from xce.model.units import SIZE_PATTERN, parse_size

Variables = Mapping[str, tuple[str, ...]]  # a host may be in several groups, so each has any number of values
Test = Callable[[Variables], bool]

BUILT_IN = ("name", "type", "model", "group", "slots", "mem", "gpus", "gpu_type")
DEPTH = 32

_TOKEN = re.compile(r"""\s*(&&|\|\||[=!<>]=|[=!<>()]|"[^"]*"|'[^']*'|[\w.*?:/+-]+|\S|$)""")
_WORD = re.compile(r"[\w.*?:/+-]+")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@lru_cache(maxsize=1024)
def compile_selection(text: str) -> Test:
    return _Parser(text, None).parse()


def check_selection(text: str, known: Collection[str] | None = None) -> None:
    _Parser(text, known).parse()


def is_true(value: str) -> bool:
    """Of a variable that is named with no comparison."""
    return value.lower() not in ("", "0", "false", "no")


class _Parser:
    def __init__(self, text: str, known: Collection[str] | None) -> None:
        if len(text) > limits.NAME_LENGTH:
            raise BadInput(f"the expression is longer than the limit of {limits.NAME_LENGTH} characters.")
        self._text, self._known = re.sub(r"\s", " ", text), known
        self._tokens = [(match[1], match.start(1)) for match in _TOKEN.finditer(self._text)]
        self._next = 0

    def parse(self) -> Test:
        test = self._any(0)
        if self._peek():
            raise self._error("this ) closes nothing." if self._peek() == ")" else "expected && or || here.")
        return test

    def _peek(self) -> str:
        return self._tokens[self._next][0]

    def _take(self, *spellings: str) -> bool:
        found = self._peek().lower() in spellings
        self._next += found
        return found

    def _error(self, problem: str) -> BadInput:
        return BadInput(f"{problem}\n  {self._text}\n  {' ' * self._tokens[self._next][1]}^")

    def _any(self, depth: int) -> Test:
        tests = [self._all(depth)]
        while self._take("||", "or"):
            tests.append(self._all(depth))
        return lambda host: any(test(host) for test in tests)

    def _all(self, depth: int) -> Test:
        tests = [self._one(depth)]
        while self._take("&&", "and"):
            tests.append(self._one(depth))
        return lambda host: all(test(host) for test in tests)

    def _one(self, depth: int) -> Test:
        if depth > DEPTH:
            raise self._error(f"this is nested more than {DEPTH} deep.")
        if self._take("!", "not"):
            negated = self._one(depth + 1)
            return lambda host: not negated(host)
        if self._take("("):
            inner = self._any(depth + 1)
            if not self._take(")"):
                raise self._error("expected ) here.")
            return inner
        return self._comparison()

    def _comparison(self) -> Test:
        name = self._peek()
        if not re.fullmatch(limits.IDENTIFIER, name):
            raise self._error("expected the name of a variable here.")
        if self._known is not None and name not in self._known:
            raise self._error(f"no host has a variable '{name}'. {suggest(name, self._known)}")
        self._next += 1
        sign = self._peek()
        if not self._take("==", "=", "!=", *_ORDERINGS):
            return lambda host: any(map(is_true, host.get(name, ())))
        holds = self._value(name, sign)
        return lambda host: any(map(holds, host.get(name, ()))) != (sign == "!=")

    def _value(self, name: str, sign: str) -> Callable[[str], bool]:
        token = self._peek()
        quoted = len(token) > 1 and token[0] in "'\""
        if not quoted and not _WORD.fullmatch(token):
            raise self._error("this quote is not closed." if token in ("'", '"') else "expected a value here.")
        text = token[1:-1] if quoted else token
        number = None if quoted else _number(text)
        if name == "mem" and not re.fullmatch(SIZE_PATTERN, text):
            raise self._error("expected a size with its unit here, such as 64G.")
        if number is None and sign in _ORDERINGS:
            raise self._error(f"{sign} needs a number here.")
        self._next += 1
        if number is None:
            pattern = text.lower().replace("[", "[[]")
            return lambda value: fnmatchcase(value.lower(), pattern)
        compare = _ORDERINGS.get(sign, operator.eq)
        return lambda value: (found := _number(value)) is not None and compare(found, number)


def _number(text: str) -> float | None:
    if re.fullmatch(r"[-+]?[0-9]{1,20}(\.[0-9]{1,20})?", text):
        return float(text)
    try:
        return parse_size(text)
    except BadInput:
        return None
