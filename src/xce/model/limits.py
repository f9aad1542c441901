"""The sizes past which input is refused. docs/limits.md has the table."""

from xce.model.text import entire

MIB = 1 << 20

ARRAY_ELEMENTS = 10_000_000
ARRAY_RANGES = 1_000_000  # with a step, every element is a range of its own
ARRAY_INDEX = 2**31 - 1
DEPENDENCIES = 10_000
DEPENDENCY_DEPTH = 32
LABELS = 32
ALTERNATIVES = 8
COMMAND_BYTES = 4 * MIB  # arguments and script together
DIRECTIVE_WORDS = 2000  # argparse's time grows with their square
ENVIRONMENT_BYTES = 2 * MIB
ITEM_LIST_BYTES = 64 * MIB
STRING_BYTES = 128 * 1024 - 1  # Linux's own limit on one argument or variable
CONFIG_BYTES = 1 * MIB
CONFIG_VALUES = 500_000  # only aliases can spell so many
FRAME_BYTES = 128 * MIB
NAME_LENGTH = 1024
PATH_BYTES = 4095
AMOUNT = 2**60
PRIORITY = 1_000_000
DURATION_MS = 3650 * 86_400_000
TARGETS_PER_REQUEST = 1000
SECONDS_PER_WAIT = 60  # of one request; a longer wait asks again
TASKS = 1 << 20
SUBMISSIONS_PER_REQUEST = 200
HOSTS_PER_JOB = 10_000
TOKENS_PER_USER = 1000
JOBS_PER_USER = 2_000_000  # in the controller's memory
CONNECTIONS = 50_000  # of commands, to one controller or login host
REQUESTS_AT_ONCE = 8  # of one user and one kind
HOST_VARIABLES = 100
SITE_COMMAND_OUTPUT_BYTES = 64 * MIB  # a submit filter may print its whole job

# The resource limits that a job takes from its submitter. A login host's others would be far too low for it.
CARRIED_LIMITS = ("core", "memlock", "nofile", "stack")

# Queues, resources and hosts. Their names end up in file names and certificates.
IDENTIFIER = entire("[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}")
IDENTIFIER_RULE = "use up to 63 letters, digits, '_', '.' and '-', and start with neither '.' nor '-'"
