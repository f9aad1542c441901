"""Caps on memory and CPU time. A process that reads or expands its input before it refuses it dies of them."""

import resource

from xce.model.limits import MIB


def capped(seconds=10, memory=400 * MIB, files=None):
    """A `preexec_fn`."""

    def apply():
        for kind, most in (
            (resource.RLIMIT_CPU, seconds),
            (resource.RLIMIT_DATA, memory),
            (resource.RLIMIT_NOFILE, files),
        ):
            if most:
                resource.setrlimit(kind, (most, most))

    return apply
