"""XCE, a batch job scheduler. What `__all__` does not list is internal."""

__version__ = "0.1.0"

__all__ = ["BadInput", "Client", "Event", "Executor", "Job", "JobFailed", "Options", "XceError", "__version__"]

# Every command imports this module, so it imports nothing until a name is used: not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from xce.client.client import Client
    from xce.client.executor import Executor
    from xce.client.records import Event, Job, JobFailed
    from xce.client.submission import Options
    from xce.model.errors import BadInput, XceError
else:
    _MODULES = {
        "BadInput": "xce.model.errors",
        "Client": "xce.client.client",
        "Event": "xce.client.records",
        "Executor": "xce.client.executor",
        "Job": "xce.client.records",
        "JobFailed": "xce.client.records",
        "Options": "xce.client.submission",
        "XceError": "xce.model.errors",
    }

    def __getattr__(name):
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module 'xce' has no attribute '{name}'")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__():
        return [*globals(), *_MODULES]
