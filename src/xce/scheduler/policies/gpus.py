"""Giving out GPUs by device id."""

from collections import Counter
from collections.abc import Container
from itertools import islice

from xce.model.resources import GPUS, Amounts, Share, gpu_resource, is_gpu


def assign(host: str, need: Amounts, kinds: dict[str, str], taken: Container[str]) -> Share | None:
    """A job that named no type is charged for the types that it gets, so all else can go by counts."""
    typed = {name for name in need if is_gpu(name) and name != GPUS}
    free = (device for device, kind in kinds.items() if device not in taken and typed <= {gpu_resource(kind)})
    chosen = tuple(islice(free, need[GPUS]))
    if len(chosen) < need[GPUS]:
        return None
    return Share(host, need | Counter(gpu_resource(kinds[device]) for device in chosen), {GPUS: chosen})
