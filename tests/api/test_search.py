"""A filter that no index answers."""

import asyncio

from tests.rejoin.harness import Cluster
from xce.api import listing
from xce.api.archive import Archive
from xce.api.live_index import LiveIndex
from xce.api.mirror import Mirror


def test_other_readers_take_turns_with_a_search_and_its_pages_are_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "IDS_PER_TURN", 3)
    cluster, query = Cluster(), listing.Query(name="odd*")
    odd = [cluster.submit(name="odd" if number % 7 == 0 else "usual") for number in range(30)][::7]

    async def search():
        mirror, turns = Mirror(Archive(str(tmp_path / "history"))), 0
        mirror.state, mirror.index = cluster.state, LiveIndex(cluster.state)
        await mirror.archive.open()
        first = asyncio.create_task(listing.page(mirror, query, None, 4))
        while not first.done():
            await asyncio.sleep(0)
            async with mirror.reading():
                turns += 1
        rows, following, _ = first.result()
        rest, end, _ = await listing.page(mirror, query, following, 4)
        await mirror.archive.close()
        return [row["id"] for row in rows + rest], end, turns

    ids, end, turns = asyncio.run(search())
    assert (ids, end) == (odd[::-1], None)
    assert turns >= 10
