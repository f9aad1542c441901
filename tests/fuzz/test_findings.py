"""What the fuzzer has found, and that it still can."""

import re

import pytest
from msgspec import msgpack

from tests.fuzz import stored, written
from tests.fuzz.__main__ import TARGETS
from tests.fuzz.search import Target, search
from xce.cli.values import parse_whole
from xce.compat.lsf.values import parse_moment
from xce.model import envelope
from xce.worker.keeper import spool

DEEP = b"\x81\xa1x" + b"\x91" * 5000  # under a key that is unknown, and so is skipped


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def changed(old, new):
    def change(sample):
        assert old in sample
        return sample.replace(old, new, 1)

    return change


def with_a_bad_page(sample):
    return changed(b"\x78\x01", b"\x78\x02")(sample)


def without_hosts(sample):
    return msgpack.encode(msgpack.decode(sample) | {"hosts": []})


REFUSED = {
    "zeros after an entry's magic word": ("entry", lambda sample: sample[:8] + bytes(6), "cannot be decoded"),
    "an entry of another shape": ("entry-body", lambda _: b"\xa0", "cannot be decoded"),
    "a snapshot that is cut short": ("snapshot-body", lambda sample: sample[:-1], "cannot be decoded"),
    "a snapshot's page that does not unpack": ("snapshot-body", with_a_bad_page, "cannot be decoded"),
    "a snapshot with runs on no host": ("snapshot-body", without_hosts, "that it does not hold"),
    "a deep snapshot": ("snapshot-body", lambda _: DEEP, "cannot be decoded"),
    "a deep built configuration": ("configuration-built-body", lambda _: DEEP, "cannot be decoded"),
    "a message that is not UTF-8": (
        "frame-body",
        lambda _: changed(b"ada", b"\xffda")(msgpack.encode(stored.messages()[1])),
        "a message cannot be read",
    ),
    "a recording that is not UTF-8": ("recording-body", changed(b"\xa2h1", b"\xa2\xff1"), "cannot be read at byte"),
    "a recording's page that does not unpack": ("recording-body", with_a_bad_page, "contradicts"),
    "an exported job on endless hosts": (
        "recording-export",
        changed(b'"project":"","hosts":1', b'"project":"","hosts":%d' % (2**63 - 1)),
        "<= 10000 - at `JobSpec.hosts`",
    ),
    "an exported array with endless elements": (
        "recording-export",
        changed(b'"pending":{"bounds":[2,4],"size":2}', b'"pending":{"bounds":[2,%d],"size":%d}' % (2**63 + 2, 2**63)),
        "contradicts",
    ),
    "a recorded job on endless hosts": (
        "recording-body",
        changed(b"\x12\xa0\x01\xa0", b"\x12\xa0" + msgpack.encode(2**53) + b"\xa0"),
        "<= 10000",
    ),
    "too many excluded hosts": ("script-sbatch", lambda _: b"#!/bin/sh\n#SBATCH -x n[0-10000]\n", "up to 10,000 hosts"),
    "an endless name of a host": ("range-hosts", lambda _: b"n" * 2000, "longer than the limit"),
    "a GPU's endless type": ("script-xce", changed(b"--cpus 4", b"--gpus %s:1" % (b"a" * 2000)), "number of GPUs"),
    "a moment that UTC puts in the year 10,000": ("time-moment", lambda _: b"9999-12-31T22-12", "is not a time"),
    "endless opening brackets": ("configuration", lambda _: b"groups: " + b"{" * 2000, "more than 64 deep"),
}


@pytest.mark.parametrize("finding", REFUSED)
def test_it_is_refused_with_its_cause(finding):
    name, change, cause = REFUSED[finding]
    target = TARGETS[name]
    data = change(target.samples()[0])
    with pytest.raises(target.refusal, match=re.escape(cause)):
        target.read(data)


def test_a_long_setting_is_shown_with_all_its_blanks():
    written.configuration(b"prolog: /bin/echo" + b" " * 70 + b"'a'")


def test_a_deadline_may_be_in_any_year_that_can_be_written():
    TARGETS["script-bsub"].read(b"#BSUB -t 9999:1:1:0:0\ntrue\n")


def test_a_warning_may_come_at_the_limit_itself():
    TARGETS["script-sbatch"].read(b"#!/bin/sh\n#SBATCH --signal=B:USR1@0\ntrue\n")


def test_a_blank_that_int_does_not_know_is_a_blank():
    assert parse_whole("\x1c4", 1) == 4
    assert parse_moment("3:9\x1c", written.NOW) == parse_moment("3:9", written.NOW)


@pytest.mark.parametrize("body", [b"", b"\x01"])
def test_a_spool_with_an_undecodable_block_is_set_aside(tmp_path, body):
    (tmp_path / "000000000001.journal").write_bytes(stored.journal(body))
    found = spool.Spool(str(tmp_path))
    assert list(found.archive()) == []
    found.recover()
    assert not found.id.startswith("id-"), "so it no longer vouches that a job never started"
    assert [path.read_bytes() for path in tmp_path.glob("*.damaged-*")] == [stored.journal(body)]


def test_a_later_version_is_still_told_from_damage():
    later = spool.BLOCK._replace(version=spool.BLOCK.version + 1)
    with pytest.raises(envelope.TooNew):
        stored.recover(stored.journal(b"\x90") + stored.frame(later.wrap(b"\x01")))


def test_the_fuzzer_finds_a_planted_fault_and_shortens_its_input():
    (finding,) = search(Target(lambda data: data.decode(), lambda: [b"a few words"]), seed=0, most=2000).findings
    assert (finding.place.split()[0], len(finding.data)) == ("UnicodeDecodeError", 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_each_target_reads_its_samples_and_survives_a_few_changes(name):
    assert search(TARGETS[name], seed=0, most=20).findings == []
