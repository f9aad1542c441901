#!/usr/bin/env python3
"""A resource probe for FlexNet licence servers. It needs only the standard library.

resource_probe: /etc/xce/lmstat_probe.py --server 27000@lic1 vcs=VCSRuntime_Net matlab=MATLAB
"""

import argparse
import json
import re
import subprocess
import sys

FEATURE = re.compile(r"Users of (\S+):")
COUNTS = re.compile(r"Total of (\d+) licenses? issued; +Total of (\d+) (?:\S+ )*?licenses? in use")
# A request that is only queued has no start, and a RESERVATION has no user.
CHECKOUT = re.compile(r'\s+"?([^\s"]+)"? (\S+) .*\), start [^,]*(?:, (\d+) licenses)?')


def read_features(text: str) -> dict[str, dict]:
    """Leaves out features that are uncounted or in error. Of one that several servers have, it gives the sum."""
    features: dict[str, dict] = {}
    report = None
    for line in text.splitlines():
        if feature := FEATURE.match(line):
            report = None
            if counts := COUNTS.search(line):
                issued, used = map(int, counts.groups())
                report = features.setdefault(feature[1], {"total": 0, "free": 0, "holders": []})
                report["total"] += issued
                report["free"] += max(issued - used, 0)  # an overdraft may take it past what was issued
        elif report and (checkout := CHECKOUT.match(line)):
            report["holders"].append({"user": checkout[1], "host": checkout[2], "count": int(checkout[3] or 1)})
    return features


def main() -> None:
    parser = argparse.ArgumentParser(description="Tell XCE how many FlexNet licences are free, and who has the others.")
    parser.add_argument("--lmutil", default="lmutil", help="its path")
    parser.add_argument("--server", required=True, metavar="PORT@HOST", help="or a licence file")
    parser.add_argument("resources", nargs="+", metavar="RESOURCE[=FEATURE]")
    options = parser.parse_args()
    command = [options.lmutil, "lmstat", "-a", "-c", options.server]
    try:
        lmstat = subprocess.run(command, stdout=subprocess.PIPE, errors="replace")
    except OSError as error:
        sys.exit(f"{options.lmutil} cannot be run: {error.strerror}")
    features = read_features(lmstat.stdout)
    if not features:
        complaint = re.search(r".*(Error|Cannot|is down).*", lmstat.stdout)
        sys.exit(complaint[0].strip() if complaint else f"lmstat counts no feature, and exits with {lmstat.returncode}")
    wanted = {each.partition("=")[0]: each.split("=", 1)[-1] for each in options.resources}
    print(json.dumps({resource: features[name] for resource, name in wanted.items() if name in features}))


if __name__ == "__main__":
    main()
