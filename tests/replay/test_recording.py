"""The files of a recording: their bounds, their damage, and what is kept out of them."""

import asyncio
import json
import os
import threading
from random import Random

import pytest

from tests.replay import rig
from tests.replay.rig import GIB, Prompt, export, mismatches, output, records, replayed_totals, shown
from xce.model import config_file, facts
from xce.model.config import Config
from xce.model.errors import BadInput, XceError
from xce.scheduler import recorder, recording, scribe, wording
from xce.scheduler.archive import Archive
from xce.scheduler.recording import Opening, Round
from xce.sim.player import Player
from xce.sim.replay import Replay
from xce.sim.source import open_recording


def busy(live, jobs=6, **settings):
    cluster = live(**settings)
    cluster.submit(count=jobs)
    cluster.drain()
    return cluster


def segments(cluster):
    return sorted(cluster.folder.iterdir())


def size_of(cluster):
    return sum(path.stat().st_size for path in segments(cluster))


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr(recorder, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr(recorder, "ROUND_BYTES_PER_OPENING_BYTE", 0)


def test_the_disk_limit_holds_after_every_round_and_the_newest_rounds_are_kept(live):
    cluster = live(recording_limit="64K")
    cluster.submit(array=((1, 10**6, 1),))
    decided = rig.dispatches(cluster.round())
    for _ in range(1000):
        cluster.confirm(decided)
        cluster.finish(*decided)
        decided = cluster.round()
        assert size_of(cluster) <= 64 * 1024
    assert size_of(cluster) > 48 * 1024
    kept = replayed_totals(cluster.folder)
    assert list(kept) == list(range(min(kept), 1002)) and min(kept) > 1
    assert mismatches(cluster.folder) == []


def test_a_lower_limit_takes_effect_and_zero_stops_the_recording(live):
    cluster = live()
    cluster.idle(3000)
    assert size_of(cluster) > 64 * 1024
    cluster.request(facts.Configured, Config(recording_limit="64K"))
    cluster.idle(2)
    assert size_of(cluster) < 64 * 1024
    cluster.request(facts.Configured, Config(recording_limit="0"))
    cluster.idle(3)
    cluster.request(facts.Configured, Config())
    cluster.idle(2)
    assert "[sim] note Rounds 3004 to 3006 are not in the recording." in output(cluster.folder)


@pytest.mark.parametrize(("written", "kept"), [("2 GiB", "2G"), ("1536m", "1.5G"), ("1025M", "1074790400B"), (0, "0B")])
def test_the_limit_is_a_size(written, kept):
    assert config_file.parse(f"recording_limit: {written}".encode(), "site.yaml").recording_limit == kept


@pytest.mark.parametrize(("written", "hint"), [("100", "needs a unit"), ("1K", "at least 64K"), ("much", "not a size")])
def test_a_bad_limit_is_refused(written, hint):
    with pytest.raises(BadInput, match=f"site.yaml:1: recording_limit: .*{hint}"):
        config_file.parse(f"recording_limit: {written}".encode(), "site.yaml")


def test_snapshots_of_a_large_state_stay_a_small_part_of_the_recording(live, monkeypatch):
    monkeypatch.setattr(recorder, "SEGMENT_BYTES", 1000)
    cluster = live()
    cluster.submit(count=100, held=True)
    cluster.idle(8000)
    openings = [record for record in records(cluster.folder) if isinstance(record, Opening)]
    assert len(openings) > 2
    assert sum(len(recording.encode_opening(each)) for each in openings[:-1]) < size_of(cluster) / 4


def test_a_state_too_large_for_the_limit_is_refused_with_the_limit_that_would_do(live):
    cluster = live(recording_limit="64K")
    for number in range(10):
        cluster.submit(cwd=Random(number).randbytes(2000), held=True)  # which does not compress
    cluster.round()
    with pytest.raises(XceError, match=r"a snapshot of the cluster takes .* recording_limit must be raised to 128K"):
        cluster.idle(1000)


def test_round_numbers_go_on_after_a_restart_and_a_crash(live):
    cluster = live()
    cluster.idle(3)
    cluster.restart()
    cluster.idle(2)
    os.truncate(segments(cluster)[-1], segments(cluster)[-1].stat().st_size - 1)
    cluster.restart()
    cluster.round()
    assert list(replayed_totals(cluster.folder)) == [1, 2, 3, 4, 5]
    assert any("000000000004.rec ends in a torn record" in line for line in output(cluster.folder))


def test_a_damaged_segment_is_left_as_it_is_and_its_numbers_are_not_reused(live):
    cluster = busy(live)
    (path,), last = segments(cluster), cluster.last_round
    damaged = path.read_bytes().replace(b"h1", b"h2", 1)
    path.write_bytes(damaged)
    cluster.restart()
    cluster.round()
    assert cluster.last_round > last and path.read_bytes() == damaged


def test_one_scheduler_at_a_time_writes_a_recording(live):
    cluster = busy(live)
    second = Archive(cluster.folder)
    with pytest.raises(XceError, match="another scheduler"):
        second.claim()
    cluster.archive.release()
    assert second.claim() == cluster.last_round + 1
    second.release()


def test_a_tail_torn_at_any_byte_replays_up_to_the_tear_and_says_so(live):
    cluster = busy(live, 2)
    (path,) = segments(cluster)
    whole = path.read_bytes()
    with path.open("rb") as file:
        recording.read_header(file, "")
        starts = [position for position, _ in recording.read_frames(file, "")][1:]
    for length in range(starts[1], len(whole)):
        for tail in (b"", bytes(len(whole) - length)):  # a crash, and a power cut
            path.write_bytes(whole[:length] + tail)
            rounds = sum(start <= length for start in starts) - 1
            lines = output(cluster.folder, decisions=False)
            assert lines[-1].startswith(f"[sim] Rounds 1 to {rounds}:")
            if tail or length not in starts:
                assert f"{path} ends in a torn record at byte {starts[rounds]}." in lines[-2]


def test_a_flipped_bit_at_any_byte_is_reported_with_the_file_and_position(live):
    cluster = busy(live, 2)
    (path,) = segments(cluster)
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x40]) + whole[position + 1 :])
        with pytest.raises(BadInput, match=rf"{path}.* at byte ([0-9]+)") as caught:
            output(cluster.folder)
        assert int(caught.value.args[0].split("at byte ")[1].replace(",", ":").split(":")[0]) <= position


def test_a_tear_that_the_scheduler_wrote_on_past_is_damage(live, short_segments):
    cluster = busy(live, 20)
    first = segments(cluster)[0]
    os.truncate(first, first.stat().st_size - 1)
    with pytest.raises(BadInput, match=f"{first} ends in a torn record at byte .* To get past it"):
        output(cluster.folder)


def test_the_segments_after_a_damaged_one_can_still_be_reached(live, short_segments):
    cluster = busy(live, 20)
    first, after = segments(cluster)[0], recording.list_segments(cluster.folder)[1]
    first.write_bytes(first.read_bytes().replace(b"opening", b"opened!"))
    prompt = Prompt(cluster.folder)
    assert prompt("step").endswith(f"byte 30: a checksum does not match. To get past it, use -i and `goto {after}`.")
    prompt(f"goto {after}")
    assert "ends here" in prompt("continue") and prompt.round == cluster.last_round


@pytest.mark.parametrize("byte", [12, -5], ids=["header", "round"])
def test_goto_by_time_reaches_a_whole_segment_whichever_other_is_damaged(live, byte):
    cluster = live()
    for _ in range(5):
        cluster.idle(3)
        cluster.restart()
    paths, firsts = segments(cluster), recording.list_segments(cluster.folder)
    assert len(paths) == 5
    for path, damaged in zip(paths, firsts, strict=True):
        whole = path.read_bytes()
        data = bytearray(whole)
        data[byte] ^= 1
        path.write_bytes(data)
        for first in set(firsts) - {damaged}:
            time_of_day = wording.clock(rig.START + first * 1000).partition("T")[2]
            assert Prompt(cluster.folder)(f"goto {time_of_day}").startswith(f"Round {first} ")
        path.write_bytes(whole)


def test_a_segment_under_anothers_name_is_damage(live, short_segments):
    cluster = busy(live)
    cluster.idle(500)
    first, second, third, *_ = segments(cluster)
    second.write_bytes(first.read_bytes())
    with pytest.raises(BadInput, match=f"{second} begins at round 1, .* `goto {int(third.stem)}`"):
        output(cluster.folder)
    assert "Rounds 1 to" in output(second)[-1]  # alone, a segment may have any name


def test_segments_of_two_recordings_in_one_folder_are_refused(live):
    cluster = busy(live)
    opening = records(cluster.folder)[0]
    opening.round = 2
    stranger = recording.segment_path(cluster.folder, 2)
    stranger.write_bytes(recording.encode_opening(opening))
    with pytest.raises(BadInput, match=f"{stranger} holds round 2 a second time"):
        output(cluster.folder)


def test_a_format_that_is_too_new_is_refused(live, tmp_path):
    cluster = busy(live)
    exported = export(cluster.folder, tmp_path / "export.jsonl")
    exported.write_text(exported.read_text().replace('"format":1', '"format":2,"novel":1'))
    (path,) = segments(cluster)
    path.write_bytes(path.read_bytes().replace(b"XCEROUND\0\1", b"XCEROUND\0\2"))
    for each, place in ((cluster.folder, f"{path}, at byte 0,"), (path, f"{path}, at byte 0,"), (exported, ":1")):
        with pytest.raises(BadInput, match=f"{place} has format 2, but this XCE reads up to 1"):
            output(each)


@pytest.mark.parametrize("content", [b"", b"hello\n", b"\x1f\x8b\x08\0", b'{"a": 1}\n', b'{\n"type": "opening"\n}\n'])
def test_a_file_that_is_no_recording_is_refused(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    for path in (tmp_path / "notes", tmp_path):
        with pytest.raises(BadInput, match=f"{path}.* is not a recording"):
            output(path)


def test_an_export_holds_exactly_the_recording(live, short_segments, tmp_path):
    cluster = live()
    cluster.submit(count=20, name="café \x1b[2J\n", cwd=b"/data/\xff", mem=GIB, array=((1, 2, 1),))
    cluster.drain()
    exported = export(cluster.folder, tmp_path / "export.jsonl")
    assert records(exported) == records(cluster.folder)
    assert all(line.isascii() and line.isprintable() for line in exported.read_text().split("\n"))
    (*_, opening) = (line for line in map(json.loads, exported.read_text().splitlines()) if line["type"] == "opening")
    assert opening["memory"]["mirror"]["jobs"][0]["spec"]["name"].startswith("café")
    dispatch = json.loads(exported.read_text().splitlines()[1])["decisions"][0]
    assert dispatch["attempt"] == {"job": 1, "index": 1, "generation": 1, "number": 1}
    assert dispatch["allocation"]["shares"][0]["host"] == "h1"


def test_an_export_survives_an_editor_or_a_json_tool(live, tmp_path):
    cluster = live()
    cluster.submit(count=5, mem=GIB)
    cluster.drain()
    exported = export(cluster.folder, tmp_path / "export.jsonl")
    lines = [json.dumps(json.loads(line), sort_keys=True) for line in exported.read_text().splitlines()]
    exported.write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    assert mismatches(exported) == []
    assert replayed_totals(exported) == cluster.totals


@pytest.mark.parametrize(
    ("line", "old", "new", "message"),
    [
        (3, '"events"', "events", ":3: this is not JSON: .* at column"),
        (3, '"checksum"', '"checksun"', ":3: the Round has an unknown key 'checksun'"),
        (3, '"at"', '"when"', ":3: the Round has no 'at'"),
        (3, '"Dispatch"', '"Despatch"', ":3: there is no type 'Despatch'"),
        (3, '"revision":0', '"revision":"0"', ":3: Expected `int`, got `str` - at `Dispatch.revision`"),
        (3, '"round":2', '"round":3', ":3: round 2 should come here"),
        (3, '"position":8', '"position":9', ": round 2 contradicts what came before it"),
    ],
)
def test_a_bad_line_of_an_export_is_named(live, tmp_path, line, old, new, message):
    exported = export(busy(live).folder, tmp_path / "export.jsonl")
    lines = exported.read_text().splitlines(keepends=True)
    lines[line - 1] = lines[line - 1].replace(old, new, 1)
    exported.write_text("".join(lines))
    with pytest.raises(BadInput, match=f"{exported}{message}"):
        output(exported)
    prompt = Prompt(exported)
    assert str(exported) in prompt("continue")
    assert (prompt.round, prompt.running()) == (1, ["1", "2"])


def test_an_exported_set_of_indices_must_be_whole(live, tmp_path):
    exported = export(busy(live).folder, tmp_path / "export.jsonl")
    exported.write_text(exported.read_text().replace('"bounds":[]', '"bounds":[1]', 1))
    with pytest.raises(BadInput, match=":1: the bounds of an IndexSet must be ascending pairs"):
        output(exported)


def test_an_export_that_is_cut_short_replays_up_to_the_tear(live, tmp_path):
    cluster = busy(live)
    exported = export(cluster.folder, tmp_path / "export.jsonl")
    os.truncate(exported, exported.stat().st_size - 10)
    *_, note, summary = output(exported)
    assert f"ends in a torn record at line {cluster.last_round + 1}" in note
    assert f"Rounds 1 to {cluster.last_round - 1}:" in summary


def test_a_recording_is_read_while_it_is_written(live, short_segments):
    cluster = live()
    cluster.round()
    prompt = Prompt(cluster.folder)
    assert "ends here" in prompt("continue")
    cluster.submit(count=20)
    cluster.drain()
    assert len(segments(cluster)) > 1
    assert len(shown(prompt("continue").splitlines(), "DISPATCH")) == 20
    assert prompt.round == cluster.last_round


def test_a_segment_that_is_deleted_during_a_replay_is_passed_over(live, short_segments):
    cluster = busy(live)
    cluster.idle(500)
    with open_recording(cluster.folder) as source:
        player = Player(source)
        player.step()
        segments(cluster)[1].unlink()
        assert [played.round for played in player][-1] == cluster.last_round
        assert "was deleted" in player.notices()[0].text


@pytest.mark.parametrize("exported", [False, True])
def test_a_jump_replays_one_segment_only(live, short_segments, monkeypatch, tmp_path, exported):
    cluster = busy(live, 2)
    cluster.idle(1000)
    starts = recording.list_segments(cluster.folder)
    prompt = Prompt(export(cluster.folder, tmp_path / "export.jsonl") if exported else cluster.folder)
    played, play = [], Replay.play
    monkeypatch.setattr(Replay, "play", lambda self, recorded: played.append(recorded.round) or play(self, recorded))
    for command, target in (("goto 900", 900), ("goto 17:55:00", 500), ("back", 499), ("goto end", cluster.last_round)):
        played.clear()
        prompt(command)
        assert played == list(range(max(start for start in starts if start <= target), target + 1))
    assert len(starts) > 10


def test_a_disk_that_hangs_holds_up_one_round_and_the_recording_resumes_after_it(live, monkeypatch):
    monkeypatch.setattr(scribe, "PATIENCE", 0.05)
    monkeypatch.setattr(scribe, "RETRY_AFTER", 0)
    cluster, thawed = live(), threading.Event()
    write = cluster.archive.write
    monkeypatch.setattr(cluster.archive, "write", lambda chunks: thawed.wait() and write(chunks))

    async def scenario():
        writer = scribe.Scribe(cluster.archive, cluster.recorder)
        recovery = asyncio.create_task(writer.recover_forever())

        async def one_round():
            cluster.recorder.round(cluster.scheduler, rig.START, [])
            await writer.store()
            await asyncio.sleep(0)

        for _ in range(5):
            await one_round()
            assert "the disk does not answer" in writer.fault
        monkeypatch.setattr(scribe, "PATIENCE", 60)
        thawed.set()
        while writer.fault:
            await one_round()
        recovery.cancel()

    asyncio.run(scenario())
    rounds = [record.round for record in records(cluster.folder) if isinstance(record, Round)]
    assert rounds == [1, cluster.last_round]


def test_a_write_that_is_in_hand_when_the_connection_drops_leaves_no_gap(live):
    cluster = live()

    async def scenario():
        writer = scribe.Scribe(cluster.archive, cluster.recorder)
        for _ in range(3):
            cluster.recorder.round(cluster.scheduler, rig.START, [])
            storing = asyncio.create_task(writer.store())
            await asyncio.sleep(0)
            storing.cancel()
        await writer.store()

    asyncio.run(scenario())
    assert list(replayed_totals(cluster.folder)) == [1, 2, 3]
