"""Saying that a change is committed, but has yet to reach its hosts."""

from collections.abc import Iterable
from typing import Any

from xce.model.text import count


def hosts_out_of_contact(results: Iterable[dict[str, Any]]) -> str:
    """Empty if there are none."""
    hosts = {host for result in results for host in result["unreachable"]}
    return f"{_have(hosts)} yet to act: out of contact, and will be told on returning." if hosts else ""


def hosts_yet_to_act(results: list[dict[str, Any]]) -> str:
    hosts = {host for result in results for host in result["waiting_for"]}
    return hosts_out_of_contact(results) or (f"{_have(hosts)} yet to act." if hosts else "")


def _have(hosts: set[str]) -> str:
    return f"Host {min(hosts)} has" if len(hosts) == 1 else f"{count(len(hosts), 'host')} have"
