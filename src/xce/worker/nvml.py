"""Finding NVIDIA's GPUs, through the management library that comes with their driver.

A device's id is its UUID. CUDA numbers devices in another order than NVML, and either may change at a reboot.
"""

import ctypes
import logging
import os
import re
import threading
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

log = logging.getLogger(__name__)

_LIBRARY = "libnvidia-ml.so.1"
_PATIENCE = 60  # seconds. Waking many GPUs is slow, and a wedged driver never answers.
_TEXT_BYTES = 96
_NOT_SUPPORTED, _NOT_FOUND = 3, 6
_BRANDS = {"nvidia", "geforce", "tesla", "quadro", "grid"}
_DETAILS = re.compile(r"sxm\d*|pcie|nvl|hbm\d*e?|\d+gb?|generation|blackwell|laptop|with")


class Gpu(NamedTuple):
    number: int  # as nvidia-smi shows it. A MIG instance has its card's.
    uuid: str
    kind: str


class _Fault(Exception):
    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code


def find_gpus() -> dict[str, str]:
    """The type of each GPU that this process may use, by its id."""
    visible, found = os.environ.get("CUDA_VISIBLE_DEVICES"), list[Gpu]()
    if visible == "":
        return {}
    search = threading.Thread(target=lambda: found.extend(_search()), daemon=True)
    search.start()
    search.join(_PATIENCE)
    if search.is_alive():
        log.warning("the NVIDIA driver has not answered in %ds, so this host offers no GPUs", _PATIENCE)
        return {}
    return {gpu.uuid: gpu.kind for gpu in (found if visible is None or not found else _among(found, visible))}


def short_type(name: str) -> str:
    """From "NVIDIA A100-SXM4-40GB" comes a100, and from its "... MIG 1g.5gb" comes a100-1g.5gb."""
    card, _, profile = name.lower().partition(" mig ")
    words = (word for word in re.findall("[a-z0-9]+", card) if word not in _BRANDS)
    model = "".join(takewhile(lambda word: not _DETAILS.fullmatch(word), words)) or "nvidia"
    return "-".join([model, *re.findall("[a-z0-9.]+", profile)])


def _among(gpus: list[Gpu], visible: str) -> Iterator[Gpu]:
    """As for CUDA, a UUID may be cut short, and the list ends at an entry that names nothing."""
    for entry in map(str.strip, visible.split(",")):
        numbered = [gpu for gpu in gpus if entry == str(gpu.number)]
        named = [gpu for gpu in gpus if entry and gpu.uuid.startswith(entry)]
        if not numbered and len(named) != 1:
            if entry not in ("", "-1"):
                log.warning("'%s' in CUDA_VISIBLE_DEVICES names no one GPU, so it and the rest are left out", entry)
            return
        yield from numbered or named


def _search() -> list[Gpu]:
    try:
        nvml = _Nvml(ctypes.CDLL(_LIBRARY))
    except OSError as error:
        if not str(error).startswith(f"{_LIBRARY}: cannot open"):
            log.warning("the NVIDIA driver is broken, so this host offers no GPUs: %s", error)
        return []
    try:
        nvml.call("Init_v2")
        try:
            return list(nvml.gpus())
        finally:
            nvml.call("Shutdown")
    except _Fault as fault:
        log.warning("the NVIDIA driver does not work, so this host offers no GPUs: %s", fault)
        return []


class _Nvml:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, f"nvml{name}", None)
        if function is None:  # a driver from before MIG
            raise _Fault(f"it has no nvml{name}", _NOT_SUPPORTED)
        if code := function(*arguments):
            self._library.nvmlErrorString.restype = ctypes.c_char_p
            raise _Fault(f"nvml{name}: {self._library.nvmlErrorString(code).decode(errors='replace')}", code)

    def gpus(self) -> Iterator[Gpu]:
        for number in range(self._number("DeviceGetCount_v2")):
            try:
                card = self._handle("DeviceGetHandleByIndex_v2", number)
                for device in self._instances(card) if self._is_split(card) else [card]:
                    uuid, name = self._text("DeviceGetUUID", device), self._text("DeviceGetName", device)
                    yield Gpu(number, uuid, short_type(name))
            except _Fault as fault:
                log.warning("GPU %d is left out: %s", number, fault)

    def _is_split(self, card: ctypes.c_void_p) -> bool:
        current, pending = ctypes.c_uint(), ctypes.c_uint()
        try:
            self.call("DeviceGetMigMode", card, ctypes.byref(current), ctypes.byref(pending))
        except _Fault as fault:
            if fault.code != _NOT_SUPPORTED:
                raise
        return bool(current.value)

    def _instances(self, card: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
        for place in range(self._number("DeviceGetMaxMigDeviceCount", card)):
            try:
                yield self._handle("DeviceGetMigDeviceHandleByIndex", card, place)
            except _Fault as fault:
                if fault.code != _NOT_FOUND:
                    raise

    def _number(self, name: str, *arguments: object) -> int:
        self.call(name, *arguments, ctypes.byref(number := ctypes.c_uint()))
        return number.value

    def _handle(self, name: str, *arguments: object) -> ctypes.c_void_p:
        self.call(name, *arguments, ctypes.byref(handle := ctypes.c_void_p()))
        return handle

    def _text(self, name: str, device: ctypes.c_void_p) -> str:
        self.call(name, device, text := ctypes.create_string_buffer(_TEXT_BYTES), _TEXT_BYTES)
        return text.value.decode(errors="replace")
