import os
import subprocess

from xce.compat.dialect import NAMES, commands_folder


def turn_on(cluster, *dialects):
    """Gives the cluster's commands the environment that a user's shell has after `eval "$(xce compat env)"`."""
    script = f'eval "$(xce compat env {" ".join(dialects)})" && env -0'
    printed = subprocess.run(["sh", "-c", script], env=cluster.env, capture_output=True, check=True).stdout
    cluster.env = dict(os.fsdecode(variable).split("=", 1) for variable in printed.split(b"\0") if variable)
    del cluster.env["PWD"]


def path_of(command):
    return next(path for name in NAMES if os.path.exists(path := os.path.join(commands_folder(name), command)))


def run(cluster, command, *arguments, **settings):
    """As `Cluster.xce`, for a command of either dialect."""
    return cluster.xce(*arguments, program=path_of(command), **settings)
