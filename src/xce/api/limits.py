"""What an HTTP client is held to. docs/limits.md has the table."""

from xce.model.limits import MIB

BODY_BYTES = 16 * MIB
PAGE, LARGEST_PAGE = 100, 1000
CONNECTIONS = 4000
HEAD_BYTES = 64 * 1024  # a request's line and headers
STREAMS_PER_USER = 200  # events, logs and waits together
LONGEST_WAIT = 300
STALL = 30  # seconds for which a client may neither send its request nor take the reply
READ_PATIENCE, WRITE_PATIENCE = 10, 30  # for a primary
SESSION_MS = 7 * 86_400_000
