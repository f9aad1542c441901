"""The five ways into XCE, each with its own commands and spellings for the same acts. Words and paths are text as
`os.fsdecode` gives it."""

import base64
import json
import os
import re
from contextlib import closing, contextmanager

import xce
from tests.api.tools import Api, start_server, token
from tests.compat.tools import path_of, turn_on
from tests.harness import PATIENCE, free_port, until


def run(cluster, command, *arguments, **settings):
    return cluster.xce(*arguments, program=command if command == "xce" else path_of(command), **settings)


class Door:
    """`array` is a range such as `1-10`, and `after` a job that must succeed. A refusal raises `Refused`."""

    id_pattern, name_pattern = "%j", "%x"

    def __init__(self, cluster):
        self.cluster = cluster

    def _run(self, *words, **settings):
        return run(self.cluster, *words, **settings)

    def _submit(self, *words, **settings):
        result = self._run(*words, status=None, **settings)
        if result.returncode:
            raise Refused(result.stderr)
        return int(re.search(r"\d+", result.stdout)[0])

    def literal(self, path):
        """As an output pattern."""
        return path.replace("%", "%%")

    def requeue(self, job):
        """For those that have no way of their own."""
        self.cluster.xce("requeue", job)

    def await_end(self, job):
        until(lambda: self.has_ended(job), f"job {job} to end")


class Refused(Exception):
    pass


def _long_options(options, **names):
    return [f"--{names.get(name, name)}" + f"={value}" * (value is not True) for name, value in options.items()]


class Native(Door):
    def submit(self, argv, env=None, **options):
        return self._submit("xce", "submit", *_long_options(options), "--", *argv, env=env)

    def cancel(self, job):
        self.cluster.xce("cancel", job)

    def await_end(self, job):
        self.cluster.xce("wait", job, status=None)

    def output_path(self, job):
        return self.cluster.job(job)["output"]

    def failure(self, job):
        row = self.cluster.job(job)
        return row["state"] == "EXIT" and row["detail"]

    def logs(self, job):
        return self.cluster.xce("logs", job, text=False).stdout


class Lsf(Door):
    id_pattern, name_pattern = "%J", None

    def submit(self, argv, env=None, hold=False, array=None, after=None, **options):
        if array:
            options["name"] = f"many[{array}]"
        flags = {"cwd": "-cwd", "output": "-oo", "name": "-J"}
        words = [word for name, value in options.items() for word in (flags[name], value)]
        words += ["-H"] * hold + ["-ti", "-w", f"done({after})"] * bool(after)
        return self._submit("bsub", "-N", *words, *argv, env=env)

    def literal(self, path):
        return path

    def cancel(self, job):
        self._run("bkill", job)

    def requeue(self, job):
        self._run("brequeue", "-a", job)

    def _field(self, name, job):
        return json.loads(self._run("bjobs", "-json", "-o", name, job).stdout)["RECORDS"][0][name.upper()]

    def has_ended(self, job):
        return self._field("stat", job) in ("DONE", "EXIT")

    def output_path(self, job):
        return self._field("output_file", job)

    def failure(self, job):
        return self._field("stat", job) == "EXIT" and self._field("exit_reason", job)

    def logs(self, job):
        return self._run("bpeek", job, text=False).stdout.partition(b"\n")[2]  # after its heading


class Slurm(Door):
    def submit(self, argv, env=None, after=None, **options):
        (script := self.cluster.work / "job.sh").write_text('#!/bin/bash\nexec "$@"\n')
        words = _long_options(options, cwd="chdir", name="job-name") + [f"--dependency=afterok:{after}"] * bool(after)
        return self._submit("sbatch", "--kill-on-invalid-dep=yes", *words, script, *argv, env=env)

    def cancel(self, job):
        self._run("scancel", job)

    def requeue(self, job):
        self._run("scontrol", "requeue", job)

    def _field(self, name, job):
        return self._run("sacct", "-nPX", "-o", name, "-j", job).stdout.removesuffix("\n")

    def has_ended(self, job):
        return self._field("State", job) not in ("PENDING", "RUNNING")

    def output_path(self, job):
        return re.search("StdOut=(.*)", self._run("scontrol", "show", "job", job).stdout)[1]

    def failure(self, job):
        cause = self._field("SystemComment", job)
        assert f"SystemComment={cause}\n" in self._run("scontrol", "show", "job", job).stdout
        assert self._run("squeue", "-h", "-t", "all", "-j", job, "-O", "system_comment:500").stdout.strip() == cause
        return self._field("State", job) == "FAILED" and cause

    def logs(self, job):
        with open(self.output_path(job), "rb") as file:
            return file.read()


def _marked(cluster, env):
    """So that the harness finds the job afterwards."""
    return {"XCE_TEST_CLUSTER": cluster.env["XCE_TEST_CLUSTER"], **(env or {})}


def _for_json(word):
    return word if word.isascii() else {"base64": base64.b64encode(os.fsencode(word)).decode()}


class Http(Door):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.api = Api(start_server(cluster, "--listen", f"127.0.0.1:{free_port()}").url, token(cluster))

    def submit(self, argv, env=None, cwd="", after=None, **options):
        variables = {name: _for_json(value) for name, value in _marked(self.cluster, env).items()}
        body = {"command": list(map(_for_json, argv)), "env": variables, "cwd": str(self.cluster.work / cwd)}
        reply = self.api.http.post("/jobs", json=body | options | {"after": [after] * bool(after)})
        if reply.is_client_error:
            raise Refused(reply.json()["error"])
        return reply.json()["id"]

    def cancel(self, job):
        self.api.post(f"/jobs/{job}/cancel")

    def requeue(self, job):
        self.api.post(f"/jobs/{job}/requeue")

    def await_end(self, job):
        self.api.wait(job)

    def output_path(self, job):
        return self.api.get(f"/jobs/{job}")["output"]

    def failure(self, job):
        row = self.api.get(f"/jobs/{job}")
        return row["state"] == "EXIT" and row["detail"]

    def logs(self, job):
        return self.api.http.get(f"/jobs/{job}/logs").raise_for_status().content


class Python(Door):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.client = xce.Client(cluster.home)

    def submit(self, argv, env=None, cwd="", **options):
        try:
            return self.client.submit(argv, env=_marked(self.cluster, env), cwd=self.cluster.work / cwd, **options)
        except xce.BadInput as error:
            raise Refused(str(error)) from None

    def cancel(self, job):
        self.client.cancel(job)

    def await_end(self, job):
        self.client.wait(job, timeout=PATIENCE)

    def output_path(self, job):
        return self.client.jobs(job)[0].output

    def failure(self, job):
        (row,) = self.client.jobs(job)
        return row.state == "EXIT" and row.detail

    def logs(self, job):
        return b"".join(self.client.logs(job))


DOORS = {"xce": Native, "lsf": Lsf, "slurm": Slurm, "http": Http, "python": Python}


@contextmanager
def doors_of(cluster):
    """Each by its name. The cluster's controller must be up."""
    turn_on(cluster)
    doors = {name: kind(cluster) for name, kind in DOORS.items()}
    with doors["python"].client, closing(doors["http"].api.http):
        yield doors
