"""The record of the public surface: its file, and what counts as breaking it.

A surface is {section: {subject: traits}}. Whatever may grow, such as the choices of an option, has a trait for each
member. So has the type of an input. Whatever may not, such as the type of an output, is a single trait.
"""

from collections import defaultdict
from pathlib import Path

FILE = Path(__file__).with_name("surface.txt")
_HEADING = """\
# What programs, stored files and older daemons rely on. Each line is a subject and its traits.
# `python -m tests.release surface` derives it from the product. Subjects and traits may be added, and never removed.
"""


def section(entries):
    """From tuples of a subject and some of its traits. A trait that is false is left out."""
    found = defaultdict(set)
    for subject, *traits in entries:
        found[subject].update(filter(None, traits))
    return dict(found)


def requires(names):
    """One trait, so that a new demand on the caller is a change. A demand may be dropped."""
    return f"requires {', '.join(names) or 'nothing'}"


def _demands(trait):
    return set(trait.removeprefix("requires ").split(", ")) - {"nothing"}


def _is_relaxed(trait, now):
    return trait.startswith("requires ") and any(
        each.startswith("requires ") and _demands(each) <= _demands(trait) for each in now
    )


def format_surface(surface):
    lines = []
    for title, subjects in surface.items():
        lines += ["", f"[{title}]"]
        for subject, traits in sorted(subjects.items()):
            lines.append(f"{subject}: {'; '.join(sorted(traits))}" if traits else subject)
    text = _HEADING + "".join(f"{line}\n" for line in lines)
    assert parse_surface(text) == surface, "a subject or a trait holds one of the file's separators"
    return text


def parse_surface(text):
    surface = {}
    for line in text.splitlines():
        if line.startswith("["):
            subjects = surface[line[1:-1]] = {}
        elif line and not line.startswith("#"):
            subject, _, traits = line.partition(": ")
            subjects[subject] = set(filter(None, traits.split("; ")))
    return surface


def recorded():
    return parse_surface(FILE.read_text())


def breaches(before, now):
    """A sentence for each thing that was promised and is no longer so."""
    found = []
    for title, subjects in before.items():
        for subject, traits in subjects.items():
            has = now.get(title, {}).get(subject)
            if has is None:
                found.append(f"[{title}] {subject} is gone")
            elif lost := {trait for trait in traits - has if not _is_relaxed(trait, has)}:
                found.append(f"[{title}] {subject} was {sorted(lost)}, and is {sorted(has - traits)}")
    return found
