"""Targets for what people write: options, scripts, configuration and workloads."""

import gzip
import io
import json
import os
from datetime import datetime
from functools import partial
from pathlib import Path

import msgspec

from tests.fuzz import mutations
from tests.fuzz.search import Target
from xce.api.errors import Refusal
from xce.api.routes import jobs as job_routes
from xce.cli import job_files, submit
from xce.cli.parsing import Parser
from xce.client import connection
from xce.compat.lsf import dependencies, periods, tables
from xce.compat.lsf import fields as lsf_fields
from xce.compat.lsf import submit as bsub
from xce.compat.lsf import values as lsf
from xce.compat.lsf.requirements import Requirement
from xce.compat.slurm import accounting, columns, hostlists, queue, times
from xce.compat.slurm import submit as sbatch
from xce.compat.slurm import values as slurm
from xce.model import config_file, limits, ranges, selection, units, windows
from xce.model.errors import BadInput
from xce.protocol.requests import Expression, Submit
from xce.sim.whatif import swf
from xce.sim.whatif.scenario import scenario
from xce.sim.whatif.simulation import simulate
from xce.sim.whatif.summary import summarise
from xce.site_command import Failed
from xce.worker.probe import read_variables

NOW = 1_900_000_000_000
GOLDEN = Path(__file__).parents[1] / "golden"


def words(read, *samples, refusal=BadInput):
    """A target that gets its input as a command gets an argument."""
    return Target(
        lambda data: read(os.fsdecode(data.replace(b"\0", b""))),
        lambda: [sample.encode() for sample in samples],
        refusal=refusal,
    )


def ignore(*_):
    pass


def as_the_controller_reads_it(value, kind):
    """What a command has accepted must not come back as a complaint about JSON."""
    return msgspec.json.decode(json.dumps(value, default=connection._base64), type=kind)


def size(text):
    assert 0 <= units.parse_size(text) <= limits.AMOUNT


def duration(text):
    assert units.parse_duration(units.format_duration(length := units.parse_duration(text))) == length


def moment(parse, text):
    datetime.fromisoformat(units.format_time(parse(text, NOW)))


def job(text):
    for ref in ranges.parse_jobs(text):
        again = ranges.parse_job(ranges.format_ref(ref))
        assert ranges.format_ref(again) == ranges.format_ref(ref)


def host_list(text):
    names = hostlists.expand(text)
    assert hostlists.expand(hostlists.compress(names)) == names


def select(text):
    selection.compile_selection(text)({"mem": ("8G",), "type": ("x86_64",), "group": ("a", "1")})


def dependency(parse, text):
    as_the_controller_reads_it(parse(text), Expression)


def resource_string(text):
    if condition := Requirement([text], "MB", lambda name: name == "tmp", ignore).select:
        select(condition)


def constraint(text):
    if condition := slurm.parse_constraint(text, lambda feature: feature):
        select(condition)


def bjobs_format(text):
    layout = tables.parse_format(text, {name: width for name, (width, _) in lsf_fields.FIELDS.items()}, {})
    layout.header()


def squeue_format(parse, text):
    for column in parse(text, queue.FIELDS, "job"):
        column.fit(column.field.header)


def configuration(data):
    """What `xce config show` prints, and the built form, both give the same settings again."""
    config = config_file.parse(data, "file")
    shown = config_file.to_yaml(json.loads(msgspec.json.encode(config)))
    for again in shown.encode(), config_file.build(config):
        try:
            assert config_file.parse(again, "again") == config
        except BadInput as error:
            raise AssertionError(error) from None


def submission(request):
    request["options"]["environment"] = []
    as_the_controller_reads_it(request | {"op": "Submit", "key": "key"}, Submit)


def xce_script(data):
    Path("job").write_bytes(data)
    submission(submit._read_request(Parser("xce submit"), ["job"], scripts=True)[0])


def bsub_script(data):
    Path("job").write_bytes(data)
    submission(bsub._request(*bsub._with_directives(bsub.BSUB.parse(["./job"], ignore)), lambda name: False))


def sbatch_script(data):
    Path("job").write_bytes(data)
    path, script = sbatch._read(given := sbatch.SBATCH.parse(["./job"], ignore))
    submission(sbatch._request(sbatch._with_directives(given, script, path), path))


def scripts(read, marker, *lines):
    samples = [f"#!/bin/sh\n{marker} {line}\ntrue\n".encode() for line in lines]
    return Target(read, lambda: samples)


def items(data):
    Path("list").write_bytes(data)
    for item in job_files.read_items("list"):
        assert item.strip() and not set(item) & set(b"\0\r\n")


def workload(data):
    read = swf.read(io.BufferedReader(io.BytesIO(data)), "log", None, None, None, ignore)
    if 0 < len(read.tasks) < 20:
        summarise(read, simulate(read, scenario(read, "settings"), ignore))


SWF = b"""; MaxProcs: 4
; UnixStartTime: 1900000000
1 0 -1 100 2 -1 -1 -1 -1 -1 1 1 -1 -1 -1 -1 -1 -1
2 1 5 50.5 4 -1 -1 4 60 -1 1 2 3 -1 1 -1 -1 -1
"""

TARGETS = {
    "size": words(size, "512M", "1.5 GiB", "0", "12 bytes", ".5p"),
    "size-lsf": words(lambda text: lsf.parse_memory(text, "MB"), "4096", "1.5GB!", "2."),
    "size-slurm": words(slurm.parse_memory, "4096", "1.5G", "1KiB"),
    "time-duration": words(duration, "300ms", "1h 30m", "2-12:00:00", "1.5 weeks", "1:30:00"),
    "time-moment": words(
        partial(moment, units.parse_time), "+10m", "22:30", "tomorrow 8am", "9999-12-31T22:30+02:00", "0001/1/2"
    ),
    "time-past": words(partial(moment, units.parse_past), "7d ago", "now-1h", "10pm", "9999-01-31 22:30 UTC"),
    "time-window": words(
        lambda text: windows.status((text,), "Europe/Oslo", NOW), "Mon-Fri 19:00-07:00", "Sat-Sun", "0:00-24:00"
    ),
    "time-lsf-limit": words(lsf.parse_minutes, "90", "1:30/host", "1.7"),
    "time-lsf-moment": words(partial(moment, lsf.parse_moment), "22:30", "9999:12:31:23:59", "2:29:0:0"),
    "time-lsf-period": words(
        lambda text: periods.parse_period(text, datetime(2030, 1, 31)), "2030/1/31,2030/2/7/18:30", ".-7,", ",9999/2/"
    ),
    "time-slurm-limit": words(times.parse_limit, "90", "1-12:30:00", "1:30", "UNLIMITED"),
    "time-slurm-moment": words(
        partial(moment, lambda text, now: times.parse_moment(text, now / 1000) * 1000),
        *("now+1hour", "9999-12-31T22:30", "tomorrow noon", "02/28/30-4pm"),
    ),
    "range-array": words(ranges.parse_array, "1-1000:2%50", "0, 5-6", "%3"),
    "range-job": words(job, "12", "12_3,13[1-5:2,9]"),
    "range-lsf": words(lsf.parse_job_name, "name[1-100:2,200]%10"),
    "range-slurm": words(slurm.parse_job_id, "12_[1-5%2].batch", "12_*", "1000000000012"),
    "range-hosts": words(host_list, "node[01-04,7],gpu1", "r[1-2]n[08-11] a9 a10"),
    "dependency-lsf": words(
        partial(dependency, dependencies.parse_dependency),
        *("done(12[1-3]) && !exit('a*', >= 3)", "(numdone(7, *) || post_err(a)) && ended(b[*])", "12"),
    ),
    "dependency-slurm": words(
        partial(dependency, slurm.parse_dependency), "afterok:1:2_3,singleton", "after:7+10?aftercorr:8_[1-4]"
    ),
    "select": words(select, "type == x86_64 && (mem >= 64G || group == 'b*')", "not a or !(slots < 1.5)"),
    "select-slurm": words(constraint, "fast&(amd|intel),big"),
    "resource-lsf": words(
        resource_string,
        "select[defined(a) && mem>4GB || hname!='h1'] rusage[mem=50:vcs=1:duration=5m:decay=1, tmp=1/task]",
        "type==any span[hosts=1:ptile=4] order[r1m] rusage[a=1 || b=2.5]",
    ),
    "resource-slurm": words(slurm.parse_gres, "gpu:a100:2,vcs:1k", "gres/lic*2"),
    "format-bjobs": words(bjobs_format, "jobid:-8 stat: job_name delimiter='^'"),
    "format-squeue": words(partial(squeue_format, columns.parse_percent_format), "a%.18i %-9P|%%", "%all"),
    "format-squeue-long": words(partial(squeue_format, columns.parse_named_format), "JobID:.8|,State"),
    "format-sacct": words(partial(columns.parse_report_format, fields=accounting.fields()), "JobID%-20,stat,ALL"),
    "format-path": words(lambda text: slurm.fill_pattern(text, {"a": 1}, {"j": "j"}), "out/%4j_%a.%%", r"a\%j"),
    "configuration": Target(
        configuration,
        lambda: [
            b"queues:\n  a: &a {description: 'one', run_window: [Sat]}\n  b:\n    <<: *a\n    priority: 1\n",
            b'hosts: {"n[1-2]": {variables: {os: "a b"}, busy_load: 7.5, gpus: {0: a100}}}\noperators: [ada]\n',
            b"time_zone: Europe/Oslo\nkill_grace: 1m\nrecording_limit: 1G\nprolog: /bin/sh -c 'a'\n",
            b"reservations: {r: {start: 2030-01-31 22:00, end: 9999-01-01, hosts: ['*']}}\n",
            b"fair_share: {half_life: 1d, weights: {gpus: 8}, users: {ada: {shares: 3}}}\n",
        ],
    ),
    "configuration-full": Target(configuration, lambda: [(GOLDEN / "full.yaml").read_bytes()]),
    "script-xce": scripts(
        xce_script,
        "#XCE",
        "--cpus 4 --time 2h --mem 1G --name 'a b' --project p --priority 3 # note",
        "--array 1-9:2%3 --after 7[1] --after-each 8 --retries 2 --retry-mem 1.5 --requeue-on 75,99",
        "--env A=b --output o-%j --cwd /tmp --label a=b --select 'mem > 1G' --begin +1h",
        "--resource vcs=1 --resource-for vcs=5m --gpus a100:2 --warn USR1@5m --cpu-time 1h --pre true --hosts 2",
    ),
    "script-bsub": scripts(
        bsub_script,
        "#BSUB",
        "-n 4,8 -W 1:30 -M 500MB -J 'a[1-9]%2' -q normal -P p -sp 5 # note",
        "-R 'rusage[mem=8GB/task:vcs=1:duration=5] span[ptile=2] select[a>1]' -n 4 -gpu num=2/task:gmodel=a100",
        "-o o.%J -eo e.%I -cwd /tmp -outdir d -i in -env 'all,A=b,~C' -E true -C 0 -S 8 -g /g -Jd text",
        "-b 22:30 -t 2090:1:1:0:0 -w 'done(7)' -Q 'all ~1' -m 'h1 h2+1' -c 10 -wa USR1 -wt 5 -We 9 -nnodes 2",
    ),
    "script-sbatch": scripts(
        sbatch_script,
        "#SBATCH",
        "-N 2-4 -n 8 -c 2 --mem-per-cpu=1G -t 1-0 -J 'a b' -p normal -A p --nice=5 # note",
        "--ntasks-per-node=2 --gres=gpu:a100:2,vcs:1 -L lic:2 --mem=4G --exclusive -w n[1-2] -x n3",
        "-a 0-15:4%2 -o o-%A_%3a -e e -i in -D /tmp --open-mode=append --export=ALL,A=b --comment=c",
        "-n 4 --gpus-per-task=1 --cpus-per-gpu=2 --mem-per-gpu=1G -b now+60 -d afterok:7 --signal=B:USR1@90",
    ),
    "list": Target(items, lambda: [b"# names\na b\r\n\nc"]),
    "probe": Target(read_variables, lambda: [b'# found\nos = "Debian 12"\nload=0.5\n'], refusal=Failed),
    "swf": Target(workload, lambda: [SWF]),
    "swf-gzip": Target(workload, lambda: [gzip.compress(SWF, mtime=0)], mutations.binary),
    "cursor": words(lambda text: job_routes._numbers(text, 2), "12.3", refusal=Refusal),
}
