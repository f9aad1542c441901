"""Shared resources that are also used outside the cluster."""

from msgspec import structs

from xce.model.facts import ResourcesProbed
from xce.state.cluster import State
from xce.state.effects import Effects


def probed(state: State, fact: ResourcesProbed, out: Effects) -> None:
    state.outside_use |= {name: use for name, use in fact.uses.items() if name in state.config.probed}


def forget_unprobed(state: State) -> None:
    state.outside_use = {name: use for name, use in state.outside_use.items() if name in state.config.probed}


def outdate(state: State) -> None:
    """There may have been no primary for a long time."""
    for name, use in state.outside_use.items():
        state.outside_use[name] = structs.replace(use, problem="the new primary's resource probe has yet to report")


def faults(state: State) -> list[str]:
    stale: dict[str, list[str]] = {}
    for name, use in state.probed_resources.items():
        if use.problem:
            stale.setdefault(use.problem, []).append(name)
    return [f"No job that needs {' or '.join(names)} starts, because {why}." for why, names in stale.items()]
