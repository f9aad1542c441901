"""What squeue and sinfo share."""

import gc
import time
from collections.abc import Callable, Iterable

from xce.compat.options import Given, refused, works
from xce.compat.slurm import columns
from xce.compat.slurm.columns import Column, Field, T
from xce.compat.slurm.dialect import CLUSTER
from xce.compat.slurm.reading import CLUSTERS, VERBOSE, names_cluster, number

OPTIONS = (
    works("-h --noheader", "", "no header"),
    works("-o --format", "FORMAT", "such as '%.8i %T'"),
    works("-O --Format", "FIELDS", "such as 'JobID:.8,State'"),
    works("-S --sort", "LETTERS", "such as P,-p"),
    works("-l --long", "", "more columns"),
    works("-i --iterate", "SECONDS", "again and again"),
    works("-a --all", "", "no partition is hidden anyway"),
    works("--hide", "", "no partition is hidden anyway"),
    works("--local", "", "there is one cluster anyway"),
    works("--federation", "", "there is one cluster anyway"),
    CLUSTERS,
    VERBOSE,
    refused("--json", "", "the listings of `xce` have --json"),
    refused("--yaml", "", "the listings of `xce` have --json"),
)


def read_layout(given: Given, fields: dict[str, Field[T]], what: str, usual: str) -> list[Column[T]]:
    use = given.last("--format", "--Format")
    if use and use.key == "--Format":
        return columns.parse_named_format(use.value, fields, what)
    return columns.parse_percent_format(use.value if use else usual, fields, what)


def show(given: Given, layout: list[Column[T]], items: Iterable[T]) -> None:
    header = "--noheader" not in given
    if header and ("--long" in given or "--iterate" in given):
        print(time.ctime())
    if names_cluster(given) and header:
        print(f"CLUSTER: {CLUSTER}")
    columns.print_columns(layout, items, header=header)


def repeat(given: Given, listing: Callable[[], None]) -> None:
    pause = number(given, "--iterate")
    gc.disable()  # a long listing makes no garbage that needs it
    listing()
    while pause:
        print(flush=True)
        gc.collect()
        time.sleep(pause)
        listing()
