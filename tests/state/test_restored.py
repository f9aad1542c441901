from xce.model.facts import Entry, Restored, Submitted
from xce.model.spec import JobSpec
from xce.state.apply import apply_entry
from xce.state.cluster import State


def test_a_job_that_a_restore_holds_counts_as_held_from_then():
    state, spec = State(), JobSpec("work", "ann", 1000, "normal", {"slots": 1}, "command", "environment", rerun=False)
    apply_entry(state, Entry(1, 100, (Submitted("key", "ann", spec, False, None, dict.fromkeys(spec.hashes, b"")),)))
    apply_entry(state, Entry(2, 500, (Restored(2, 10),)))
    assert (state.jobs[1].held.size, state.jobs[1].held_since) == (1, 500)
