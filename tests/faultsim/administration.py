"""Requests that are about the cluster, and not about a job or a host."""

from msgspec import structs

from tests.faultsim.policies import LICENCE
from xce.model.policies import FairShare
from xce.model.tokens import ID_LENGTH
from xce.protocol import requests

_A_MINUTE = 60_000


def reconfigured(rng, config):
    """It leaves alone the settings by which the auditor judges a decision, since one may be on its way."""
    change = rng.choice(
        (
            {"policy": "fcfs" if config.policy == "easy" else "easy"},
            {"placement": "pack" if config.placement == "spread" else "spread"},
            {"fair_share": None if config.fair_share else FairShare("2s")},
            {"shared_resources": {LICENCE: rng.randint(1, 3)}},
            {"kill_grace": "200ms"},
            {"recording_limit": "2G"},
        )
    )
    return structs.replace(config, **change)


def about_access(rng, state):
    """The kind of a request, and what follows its key."""
    secret_hash = rng.randbytes(32).hex()
    choices = [
        (requests.CreateToken, secret_hash, _A_MINUTE, b"/home/alice"),
        (requests.Invite, "spare", "worker", False, secret_hash, _A_MINUTE),
        *((requests.RevokeToken, name[:ID_LENGTH]) for name in state.tokens),
        *((requests.Revoke, name) for name in state.members),
    ]
    return rng.choice(choices)
