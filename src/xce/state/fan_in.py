"""A dependency with many parts, indexed so that news of one job costs one part and not all of them."""

from collections.abc import Callable, Iterable

from xce.model.conditions import AllOf, AnyOf, Condition, Cue, Known, Paired, leaves

FEWEST_PARTS = 16  # below this the index costs more than it saves

News = tuple[int, Cue]  # of that job


class FanIn:
    def __init__(self, condition: AllOf | AnyOf) -> None:
        self.condition = condition
        self._parts = dict(enumerate(condition.parts))
        self._unpaired = sum(not isinstance(part, Paired) for part in condition.parts)
        self._places: dict[News, set[int]] = {}
        for place, part in self._parts.items():
            for news in _awaited(part):
                self._places.setdefault(news, set()).add(place)

    def narrow(self, heard: Iterable[News], left_of: Callable[[Condition], Condition]) -> list[News] | None:
        """Leaves out the parts that are now settled, and returns the news that is no longer awaited.

        It changes nothing and returns None if more than that follows, such as a verdict on the whole.
        """
        decisive, settled = isinstance(self.condition, AnyOf), []
        places = {place for news in heard for place in self._places[news]}
        if len(places) == len(self._parts):  # then it is no dearer to judge the whole
            return None
        for place in places:
            if (left := left_of(part := self._parts[place])) != part:
                if not isinstance(left, Known) or left.met == decisive or isinstance(part, Paired):
                    return None
                settled.append(place)
        if len(settled) == self._unpaired:  # the whole is settled, or elements whose partners have ended may go
            return None
        self._unpaired -= len(settled)
        over = []
        for place in settled:
            for news in _awaited(self._parts.pop(place)):
                self._places[news].remove(place)
                if not self._places[news]:
                    over.append(news)
        if settled:
            self.condition = type(self.condition)(tuple(self._parts.values()))
        return over


def _awaited(part: Condition) -> set[News]:
    return {(leaf.job, leaf.cue) for leaf in leaves(part)}
