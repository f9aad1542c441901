"""`python -m tests.release`: records what this release promises."""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.harness import Cluster
from tests.release import declared, making, observed, surface


def record_surface(afresh):
    with tempfile.TemporaryDirectory() as folder, closing(Cluster(Path(folder))) as cluster:
        now = declared.derive() | observed.derive(cluster)
    if not afresh and (broken := surface.breaches(surface.recorded(), now)):
        sys.exit("\n".join([*broken, f"Only additions are recorded, so {surface.FILE} is as it was."]))
    surface.FILE.write_text(surface.format_surface(now))
    print(f"Wrote {surface.FILE}.")


def main():
    parser = argparse.ArgumentParser("python -m tests.release", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("surface", help="record additions to the public surface").add_argument(
        "--afresh", action="store_true", help="accept removals and changes too, of what was never released"
    )
    actions.add_parser("fixture", help="make the fixture of this version, or make it again")
    arguments = parser.parse_args()
    if arguments.action == "surface":
        record_surface(arguments.afresh)
    else:
        print(f"Wrote {making.make()}.")


if __name__ == "__main__":
    main()
