"""Users and their groups, as this machine knows them. A directory server may take long to answer."""

import os
import pwd
from contextlib import suppress


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)  # as in a container


def unix_groups_of(user: str) -> tuple[str, ...]:
    import grp  # few commands pay for the import

    try:
        numbers = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except (KeyError, ValueError):
        return ()  # a user of a login host need have no account here
    names = set()
    for number in numbers:
        with suppress(KeyError):  # a group with no name cannot be in the configuration
            names.add(grp.getgrgid(number).gr_name)
    return tuple(sorted(names))
