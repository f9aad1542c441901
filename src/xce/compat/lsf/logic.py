"""Expressions of &&, ||, ! and parentheses, which both dependencies and select[] are."""

import re
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from xce.model.errors import BadInput

T = TypeVar("T")
DEPTH = 12  # each level may take two of the 32 that the controller allows


class Logic(ABC, Generic[T]):
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0

    @abstractmethod
    def leaf(self) -> T: ...

    @abstractmethod
    def joined(self, operator: str, parts: list[T]) -> T:
        """Of two or more."""

    @abstractmethod
    def negated(self, part: T) -> T: ...

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := re.compile(rf"\s*(?:{pattern})").match(self._text, self._at):
            self._at = match.end()
        return match

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        rest = self._text[self._at :].strip()
        raise BadInput(f"Expected {what} {f'at {rest[:40]!r}' if rest else 'at the end'}.")

    def parse(self) -> T:
        whole = self._any(0)
        self.expect(r"\Z", "&& or ||")
        return whole

    def _any(self, depth: int) -> T:
        parts = [self._all(depth)]
        while self.take(r"\|\|"):
            parts.append(self._all(depth))
        return self.joined("||", parts) if parts[1:] else parts[0]

    def _all(self, depth: int) -> T:
        parts = [self._one(depth)]
        while self.take("&&"):
            parts.append(self._one(depth))
        return self.joined("&&", parts) if parts[1:] else parts[0]

    def _one(self, depth: int) -> T:
        if depth > DEPTH:
            raise BadInput(f"It is nested more than {DEPTH} deep.")
        if self.take("!"):
            return self.negated(self._one(depth + 1))
        if not self.take(r"\("):
            return self.leaf()
        inner = self._any(depth + 1)
        self.expect(r"\)", "')'")
        return inner
