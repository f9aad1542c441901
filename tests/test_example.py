import gzip
import sysconfig
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "compress_stdlib.sh"


@pytest.mark.slow
def test_the_example_compresses_and_checks_the_standard_library(cluster):
    library = Path(sysconfig.get_path("stdlib"))
    sources = [path for path in library.rglob("*.py") if "site-packages" not in path.relative_to(library).parts]

    result = cluster.xce("scratch", program=EXAMPLE)

    assert result.stdout == f"All {len(sources)} files match.\n"
    for source in sources:
        compressed = cluster.work / "scratch" / "gz" / f"{source.relative_to(library)}.gz"
        assert gzip.decompress(compressed.read_bytes()) == source.read_bytes()
    *elements, check = cluster.json("jobs", "--all")
    assert len(elements) == len(sources)
    assert check["started_at"] >= max(element["finished_at"] for element in elements)
