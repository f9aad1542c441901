"""Which facts a build knows."""

from xce import __version__

# A build that adds a fact, or a field or setting that `apply` acts on, raises this. It uses the addition only once
# `State.version` has reached it, which is when every controller and scheduler knows it.
FACTS = 1
BUILD = __version__, FACTS
