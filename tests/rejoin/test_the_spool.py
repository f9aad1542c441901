"""The spool's files, as one keeper leaves them to the next."""

import errno
import os
import shutil
from unittest.mock import patch

import pytest

from xce.worker.keeper.spool import Spool


def test_a_damaged_segment_on_a_full_disk_does_not_bring_back_the_one_before(cores, host, tmp_path):
    first = Spool(str(tmp_path))
    first.rotate(first.recover())
    attempt = cores.start(host)
    host.disconnect()
    host.finish(attempt, 7)
    for record in host.spool.read():
        first.append(record)
    first.flush()
    with max(tmp_path.iterdir()).open("ab") as newest:
        newest.write(b"\0\0\1")  # a write that the full disk cut short

    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with patch("xce.worker.keeper.spool.write_durably", side_effect=full):
        Spool(str(tmp_path)).recover()
    third = Spool(str(tmp_path))
    ledger = third.recover()
    assert third.id != first.id  # or it would vouch that what it does not know never started
    assert ledger.unacknowledged[attempt].outcome.exit_code == 7
    assert len(list(tmp_path.glob("*.damaged-*"))) == 1


@pytest.mark.parametrize("deleted", ["segment", "folder"])
def test_a_spool_that_is_deleted_under_its_keeper_is_written_again(cores, host, tmp_path, deleted):
    folder = tmp_path / "spool"
    folder.mkdir()
    spool = Spool(str(folder))
    spool.recover()
    attempt = cores.start(host)
    host.disconnect()
    host.finish(attempt, 7)
    shutil.rmtree(folder) if deleted == "folder" else max(folder.iterdir()).unlink()
    spool.maintain(host.keeper.ledger, keep_for=60)
    assert Spool(str(folder)).recover().unacknowledged[attempt].outcome.exit_code == 7
