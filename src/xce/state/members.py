"""Inviting, enrolling and revoking machines."""

from msgspec import structs

from xce.model.facts import Answer, Enrolled, Invited, Revoked
from xce.model.members import Member
from xce.state.cluster import State
from xce.state.effects import Effects, MembersChanged

UNUSABLE_TOKEN = "This token is unknown, used or expired. Get a new one with `xce host invite`."


def invited(state: State, fact: Invited, out: Effects) -> Answer:
    state.invitations = {secret: each for secret, each in state.invitations.items() if each.expires > state.now}
    state.invitations[fact.secret_hash] = structs.replace(fact.invitation, expires=state.now + fact.valid_for)
    return Answer(state.now)


def enrolled(state: State, fact: Enrolled, out: Effects) -> Answer:
    """The answer's time is that of the enrolment."""
    invitation = state.invitations.pop(fact.secret_hash, None)
    if invitation is None or invitation.expires <= state.now:
        return Answer(state.now, refusal=UNUSABLE_TOKEN)
    member = state.members.setdefault(invitation.name, Member())
    member.enrolled_at = max(state.now, member.revoked_at + 1, member.enrolled_at)  # primaries' clocks may differ
    member.address = fact.address or member.address
    state.retired_controllers -= {fact.address}
    out.append(MembersChanged())
    return Answer(member.enrolled_at, invitation=invitation)


def revoked(state: State, fact: Revoked, out: Effects) -> Answer:
    out.append(MembersChanged())
    if is_address(fact.name):
        state.retired_controllers.add(fact.name)
        return Answer(state.now)
    state.invitations = {secret: each for secret, each in state.invitations.items() if each.name != fact.name}
    member = state.members.setdefault(fact.name, Member())
    if member.address:
        state.retired_controllers.add(member.address)
    member.revoked_at, member.address = max(state.now, member.enrolled_at, member.revoked_at), None
    return Answer(state.now)


def is_address(name: str) -> bool:
    """A controller that `init` named has no name but that."""
    return ":" in name


def is_revoked(state: State, name: str, enrolled_at: int) -> bool:
    return name in state.members and enrolled_at <= state.members[name].revoked_at


def controller_addresses(state: State) -> tuple[str, ...]:
    return tuple(member.address for member in state.members.values() if member.address)


def is_operator(state: State, user: str, uid: int, runs_controller: tuple[str, int]) -> bool:
    """Root and whoever runs the controller are operators anyway: they can read its files."""
    # By name too: on another machine, the id of a system account may be somebody else's.
    return uid == 0 or (user, uid) == runs_controller or user in state.config.operators
