"""The projects that sacctmgr and sshare list for a user."""

import grp
import os
import pwd

from xce.compat.slurm import accounts


def test_a_group_without_a_name_hides_none_of_the_others(monkeypatch):
    user, own = pwd.getpwuid(0).pw_name, grp.getgrgid(0)
    nameless = max(group.gr_gid for group in grp.getgrall()) + 1
    monkeypatch.setattr(os, "getgrouplist", lambda *_: [nameless, own.gr_gid])
    config = {
        "groups": {"design": {"users": [], "unix_groups": [own.gr_name]}},
        "projects": {"chip": {"users": [], "groups": ["design"]}, "other": {"users": ["ada"], "groups": []}},
    }
    assert accounts._associations(config, [user], []) == [(user, "chip")]
