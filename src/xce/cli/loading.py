"""Importing a command's module, which is most of a short command's time."""

import gc
import sys
from types import ModuleType


def load(name: str) -> ModuleType:
    gc.disable()  # imports make many objects, and next to no garbage
    try:
        __import__(name)
        gc.freeze()
    finally:
        gc.enable()
    return sys.modules[name]
