"""A program that was written against a release keeps working."""

import argparse
import dataclasses
from collections.abc import Iterable

import msgspec
import pytest
from msgspec import defstruct

from tests.release import declared, observed, records, surface
from tests.release.surface import breaches, section
from xce.protocol import tasks

ADVICE = "A release has promised this: see docs/development.md."


def test_the_file_has_every_section():
    assert [*surface.recorded()] == [*declared.SECTIONS, *observed.SECTIONS]
    assert all(surface.recorded().values())


@pytest.mark.filterwarnings("ignore::litestar.exceptions.LitestarDeprecationWarning")  # of version 3, which is excluded
@pytest.mark.parametrize(
    "title", [pytest.param(each, marks=[pytest.mark.slow] * each.startswith("variables")) for each in declared.SECTIONS]
)
def test_nothing_that_was_declared_is_gone_or_changed(title):
    assert breaches({title: surface.recorded()[title]}, {title: section(declared.SECTIONS[title]())}) == [], ADVICE


@pytest.mark.slow
def test_nothing_that_a_cluster_gave_is_gone_or_changed(cluster):
    promised = {title: surface.recorded()[title] for title in observed.SECTIONS}
    assert breaches(promised, observed.derive(cluster)) == [], ADVICE


def test_the_loss_of_any_one_subject_or_trait_is_noticed():
    for title, subjects in surface.recorded().items():
        for subject, traits in subjects.items():
            promised = {title: {subject: traits}}
            assert not breaches(promised, {title: {subject: traits | {"more"}, "another": set()}})
            assert breaches(promised, {title: {}}) == [f"[{title}] {subject} is gone"]
            assert all(breaches(promised, {title: {subject: traits - {trait}}}) for trait in traits)


def breaks(before, after):
    return bool(breaches({"": section(before)}, {"": section(after)}))


def command(**options):
    parser = argparse.ArgumentParser()
    for name, settings in ({"job": {}, "--to": {"choices": ["a", "b"], "default": "a"}} | options).items():
        if settings is not None:
            parser.add_argument(name, **settings)
    return declared.of_parser("xce x", parser)


@pytest.mark.parametrize(
    ("name", "settings", "breaking"),
    [
        ("--new", {}, False),
        ("new", {"nargs": "?"}, False),
        ("--to", {"choices": ["a", "b", "c"], "default": "a"}, False),
        ("job", {"nargs": "+"}, False),
        ("job", {"nargs": "*"}, False),
        ("--to", None, True),
        ("--to", {"choices": ["a"], "default": "a"}, True),
        ("--to", {"choices": ["a", "b"], "default": "b"}, True),
        ("--to", {"action": "store_true"}, True),
        ("--new", {"required": True}, True),
        ("new", {}, True),
    ],
)
def test_what_breaks_a_command(name, settings, breaking):
    assert breaks(command(), command(**{name: settings})) == breaking


@pytest.mark.parametrize(
    ("function", "breaking"),
    [
        (lambda job, timeout=None, more=1, *, force=False, yet_more=2: 0, False),
        (lambda job=None, timeout=None, *, force=False: 0, False),
        (lambda job, more=1, timeout=None, *, force=False: 0, True),
        (lambda job, timeout=None, *, force=False, more: 0, True),
        (lambda job, timeout=5, *, force=False: 0, True),
        (lambda job, *, timeout=None, force=False: 0, True),
        (lambda job, /, timeout=None, *, force=False: 0, True),
        (lambda id, timeout=None, *, force=False: 0, True),
        (lambda job, timeout=None: 0, True),
    ],
)
def test_what_breaks_a_function(function, breaking):
    before = declared.of_object("f", lambda job, timeout=None, *, force=False: 0)
    assert breaks(before, declared.of_object("f", function)) == breaking


def body(kind, *, taken):
    outer = defstruct("Outer", [("inner", defstruct("Inner", [("field", kind)]))])
    (schema,), schemas = msgspec.json.schema_components([outer], ref_template="#/components/schemas/{name}")
    operation = {"requestBody" if taken else "responses": schema}
    return declared.of_bodies({"paths": {"/": {"post": operation}}, "components": {"schemas": schemas}})


@pytest.mark.parametrize(
    ("narrow", "wide"), [(str, str | int), (list[str], list[str | int]), (dict[str, str], dict[str, str | None] | None)]
)
def test_a_request_may_take_more_but_a_reply_may_not_give_more(narrow, wide):
    assert not breaks(body(narrow, taken=True), body(wide, taken=True))
    assert breaks(body(wide, taken=True), body(narrow, taken=True))
    assert breaks(body(narrow, taken=False), body(wide, taken=False))


def test_a_function_may_take_more_but_may_not_return_more():
    def typed(**hints):
        def function(job): ...

        function.__annotations__ = hints
        return declared.of_object("f", function)

    narrow, wide = Iterable[int], Iterable[int | str] | int
    assert not breaks(typed(job=narrow), typed(job=wide))
    assert breaks(typed(job=wide), typed(job=narrow))
    assert breaks(typed(**{"return": narrow}), typed(**{"return": wide}))


def test_what_breaks_a_class():
    def job(*fields):
        return declared.of_object("Job", dataclasses.make_dataclass("Job", fields))

    assert not breaks(job(("id", int)), job(("name", str), ("id", int)))
    assert breaks(job(("id", int)), job(("id", int | None)))
    assert breaks(job(("id", int)), job(("number", int)))


@pytest.mark.parametrize(
    ("fields", "breaking"),
    [
        ([("host", str), ("pid", int, 0), ("slots", int, 0), ("more", int, 0)], False),
        ([("host", str), ("more", int, 0), ("pid", int, 0), ("slots", int, 0)], True),
        ([("host", str), ("slots", int, 0), ("pid", int, 0)], True),
        ([("host", str), ("pid", int), ("slots", int, 0)], True),
        ([("host", bytes), ("pid", int, 0), ("slots", int, 0)], True),
        ([("host", str), ("pid", int, 0)], True),
    ],
)
def test_what_breaks_a_message(fields, breaking):
    def message(fields):
        join = defstruct("Join", fields, array_like=True, tag=True)
        return records.of_roots({"link": [defstruct("Outer", [("inner", list[join] | None)])]})

    assert breaks(message([("host", str), ("pid", int, 0), ("slots", int, 0)]), message(fields)) == breaking


def test_a_job_that_outlives_an_upgrade_passes_over_a_newer_callers_fields():
    assert tasks.decode(b'["Interrupt", 15, "more"]\n') == tasks.Interrupt(15)
    assert tasks.decode(b'["Output", 1, "more"]\ntext') == tasks.Output(1, b"text")
