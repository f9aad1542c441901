"""Making and revoking tokens for the HTTP API."""

from msgspec import structs

from xce.model import limits
from xce.model.facts import Answer, TokenCreated, TokenRevoked
from xce.model.members import secret_hash
from xce.model.tokens import ID_LENGTH, UNUSABLE, Token
from xce.model.units import format_time
from xce.state.cluster import State
from xce.state.effects import Effects


def created(state: State, fact: TokenCreated, out: Effects) -> Answer:
    state.tokens = {name: token for name, token in state.tokens.items() if token.expires > state.now}
    if fact.secret_hash in state.tokens or (fact.link is not None and state.tokens.pop(fact.link, None) is None):
        return Answer(state.now, refusal=UNUSABLE)
    if sum(token.user == fact.user for token in state.tokens.values()) >= limits.TOKENS_PER_USER:
        refusal = f"A user may have {limits.TOKENS_PER_USER:,} tokens. Drop some with `xce token revoke`."
        return Answer(state.now, refusal=refusal)
    state.tokens[fact.secret_hash] = structs.replace(fact.token, created=state.now, expires=state.now + fact.valid_for)
    return Answer(state.now)


def revoked(state: State, fact: TokenRevoked, out: Effects) -> Answer:
    state.tokens.pop(fact.secret_hash, None)
    return Answer(state.now)


def find(state: State, secret: str, now: int) -> Token | None:
    token = state.tokens.get(secret_hash(secret.encode()))
    return token if token and token.expires > now else None


def rows(state: State, user: str | None, now: int) -> list[dict[str, str]]:
    """That user's, or everybody's."""
    return [
        {
            "id": name[:ID_LENGTH],
            "name": token.name,
            "user": token.user,
            "created_at": format_time(token.created),
            "expires_at": format_time(token.expires),
        }
        for name, token in state.tokens.items()
        if user in (None, token.user) and token.expires > now
    ]
