"""Whether etcd's size stays bounded while separate jobs flow through, with three members and default settings.

Each job is /bin/true with 2 KB of environment that no other has, so nothing is shared in the log. They come in waves,
and each wave has ended before the next. The size is that of the largest member's database file, which never shrinks
by itself. If it grew with the jobs, it would end at twice its size at half way. A short run ends before it levels off.
"""

import argparse
import os
import sys
import time

from etcd_site import site, submit_many

WAVE, ENVIRONMENT_BYTES = 1000, 2000
TARGET = 1.5
MB = 1e6


def own_environment():
    return {"environment": [b"PADDING=" + os.urandom(ENVIRONMENT_BYTES // 2).hex().encode()]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=200_000)
    waves, sizes = max(parser.parse_args().jobs // WAVE, 2), {}
    with site("--slots", 128) as (etcd, machines):
        node, began = machines.all[-1], time.perf_counter()
        for wave in range(1, waves + 1):
            submit_many(machines.primary(), WAVE, [b"/bin/true"], own_environment)
            node.xce("wait", *range((wave - 1) * WAVE + 1, wave * WAVE + 1))  # it fails unless all are DONE
            if wave % max(waves // 20, 1) == 0 or wave in (waves // 2, waves):
                size, in_use = max(map(etcd.size, etcd.members))
                sizes[wave] = size
                elapsed = time.perf_counter() - began
                print(
                    f"{wave * WAVE:7} jobs {elapsed:5.0f} s   file {size / MB:6.1f} MB   in use {in_use / MB:6.1f} MB",
                    flush=True,
                )
    half_way, last = sizes[waves // 2], sizes[waves]
    submitted = waves * WAVE * ENVIRONMENT_BYTES
    print(f"{last / MB:.0f} MB, after {submitted / MB:.0f} MB of environments alone")
    print(f"that is {last / half_way:.2f} times its size at half way; the target is {TARGET}")
    return last / half_way > TARGET


if __name__ == "__main__":
    sys.exit(main())
