"""The expressions of `bsub -w` and `bwait -w`, as the `depends` of a request."""

import re
from typing import Any

from xce.cli.values import parse_nonempty
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.logic import Logic
from xce.model.errors import BadInput, suggest
from xce.model.ranges import parse_spans

Expression = dict[str, Any]

_STATES = {"done": "done", "post_done": "done", "post_err": "any", "ended": "any", "started": "started", "exit": "exit"}
_COUNTS = {
    "numdone": "done",
    "numexit": "exit",
    "numended": "ended",
    "numstart": "started",
    "numrun": "running",
    "numpend": "pending",
    "numhold": "held",
}
_REFUSED = {"external": "jobs have no external status"}
_COMPARISON = r"(>=|<=|==|!=|>|<)?\s*([0-9]{1,9})"


def parse_dependency(text: str, *, last_only: bool = False) -> Expression:
    """With `last_only`, a name means only the newest job that has it."""
    try:
        return _Dependency(text, last_only).parse()
    except BadInput as error:
        raise Rejected(error, f"{text[:200]}: Dependency condition syntax error.") from None


def negates(expression: Expression) -> bool:
    return expression["is"] == "not" or (expression["is"] in ("all", "any") and any(map(negates, expression["of"])))


class _Dependency(Logic[Expression]):
    def __init__(self, text: str, last_only: bool) -> None:
        super().__init__(text)
        self._last_only = last_only

    def joined(self, operator: str, parts: list[Expression]) -> Expression:
        return {"is": "all" if operator == "&&" else "any", "of": parts}

    def negated(self, part: Expression) -> Expression:
        return {"is": "not", "of": part}

    def leaf(self) -> Expression:
        if not (call := self.take(r"(\w+)\s*\(")):
            return {"is": "job", "want": "done", **self._job()}
        function = call[1]
        if function in _REFUSED:
            raise BadInput(f"{function}() is not supported: {_REFUSED[function]}.")
        if function not in _STATES and function not in _COUNTS:
            raise BadInput(f"There is no condition {function}(). {suggest(function, [*_STATES, *_COUNTS])}")
        leaf = self._count(function) if function in _COUNTS else self._state(function)
        self.expect(r"\)", "')'")
        return leaf

    def _state(self, function: str) -> Expression:
        leaf = {"is": "job", "want": _STATES[function], **self._job()}
        if function.startswith("post_"):
            if "each" in leaf:
                raise BadInput(f"{function}() cannot pair elements.")
            leaf["post_failed"] = function == "post_err"
        if function == "exit" and self.take(","):
            code = self.expect(_COMPARISON, "an exit code")
            leaf["code"] = [code[1] or "==", int(code[2])]
        return leaf

    def _count(self, function: str) -> Expression:
        job = self._job()
        if job.keys() & {"spans", "each"}:
            raise BadInput(f"{function}() counts the elements of a whole array.")
        self.expect(",", "',' and a number")
        number = self.expect(rf"(?:==\s*)?\*|{_COMPARISON}", "a comparison such as >= 3, or *")
        count = int(number[2]) if number[2] else None
        return {"is": "count", "of": _COUNTS[function], "op": number[1] or "==", "number": count, **job}

    def _job(self) -> Expression:
        """Quotes make a number a name."""
        found = self.expect(r""""([^"]+)"|'([^']+)'|([^\s()&|!,"'\[\]]+(?:\[[^\[\]]*\])?)""", "a job's id or name")
        word, elements = found[1] or found[2] or found[3], None
        if indexed := re.fullmatch(r"([^\[\]]+)\[([^\[\]]*)\]", word):
            word, elements = indexed[1], indexed[2].strip()
        job: Expression
        if found[3] and re.fullmatch("[0-9]{1,18}", word):
            job = {"id": int(word)}
        elif word.endswith("*"):
            job = {"name": parse_nonempty(word)[:-1], "prefix": True}
        else:
            job = {"name": parse_nonempty(word)} | ({"last": True} if self._last_only else {})
        if elements is not None:
            job |= {"each": "position"} if elements == "*" else {"spans": parse_spans(elements)}
        return job
