"""bsub on a real cluster."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.commands.tools import Keyboard
from tests.compat.tools import path_of, turn_on
from tests.harness import BIN
from tests.lsf.tools import Lsf

SCRIPT = """#!/bin/bash
#BSUB-J "night run"  # a comment
# BSUB -q other
#BSUB -W 1:30 -n 2 -R "span[hosts=1]"
#BSUB -o out.%J -N
echo "${BASH_VERSION:+bash} $LSB_JOBNAME $LSB_QUEUE $LSB_JOBINDEX $LSB_DJOB_NUMPROC $# $(umask)"
"""
GROW = f"{sys.executable} -c 'import time; x = b\"x\" * (80 << 20); time.sleep({{}})'"


@pytest.mark.parametrize("saved", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_a_script_is_copied_and_read_from_standard_input_or_from_a_file(lsf, saved):
    with (path := lsf.write("job.sh", saved)).open() as file:
        jobs = lsf.submit("-H", stdin=file, umask=0o27), lsf.submit("-H", "-W", "1.5", "job.sh", "a b", umask=0o27)
    path.unlink()
    lsf.bresume(*jobs)
    assert [lsf.cluster.ended(job)["time_limit_seconds"] for job in jobs] == [5400, 90]
    assert [lsf.read(f"out.{job}") for job in jobs] == [f"bash night run other 0 2 {count} 0027\n" for count in (0, 1)]


def test_a_command_is_run_by_a_shell_and_each_element_gets_its_own_report(lsf):
    lsf.write("2.out", "earlier\n")
    lsf.write("2.in", "three\n")
    words = (
        "echo",
        "$LSB_JOBINDEX/$LSB_JOBINDEX_END",
        "$LSB_JOBNAME",
        "a  b",
        ";",
        "sh",
        "-c",
        "exit $((LSB_JOBINDEX-1))",
    )
    result = lsf.bsub("-K", "-J", "x(y)[1-2]%1", "-o", "%I.out", *words, status=1)
    assert re.fullmatch(r"Job <\d+> is submitted to default queue <normal>\.\n", result.stdout)
    assert re.fullmatch(r"<<Waiting for dispatch ...>>\n<<Starting on h.>>\n<<Job is finished>>\n", result.stderr)
    assert re.match(
        r"(?s)1/2 x\(y\)\[1\] a  b\n\n-+\nSender: LSF System.*\nSuccessfully completed\.", lsf.read("1.out")
    )
    assert re.match(r"(?s)earlier\n2/2 .*\nExited with exit code 1\.\n\nResource usage summary:", lsf.read("2.out"))
    lsf.bsub(
        "-K",
        "-J",
        "[2]",
        "-i",
        "%I.in",
        "-oo",
        "%I.out",
        "-eo",
        "err",
        "cat; echo no >&2",
        env={"LSB_JOB_REPORT_MAIL": "N"},
    )
    assert (lsf.read("2.out"), lsf.read("err")) == ("three\n", "no\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("-q", "nowhere"), "nowhere: No such queue."),
        (("-q", "short", "-n", "2", "-R", "span[hosts=1]"), "Too many processors requested."),
        (("-q", "short", "-W", "11"), "RUNLIMIT: Cannot exceed queue's hard limit(s)."),
        (("-q", "short", "-M", "2GB", "-R", "rusage[mem=1]"), "MEMLIMIT: Cannot exceed queue's hard limit(s)."),
        (("-R", "rusage[what=1]"), "Error in rusage section"),
        (("-R", "span[hosts=1] span[ptile=1]"), "duplicate section"),
        (("-R", "select[what]"), "Error in select section."),
        (("-U", "tapout"), "Did you mean 'tapeout'?"),
        (("-m", "h3"), "h3: Bad host name"),
        (("-w", "done(99999)"), "99999: No matching job found."),
        (("-w", "done(1"), "Dependency condition syntax error."),
        (("-J", "a[0-3]"), "Bad job name."),
        (("-W", "1:30:00"), "-W: '1:30:00' is not [hours:]minutes"),
        (("-k", "here"), "-k is not supported"),
        (("-y",), "invalid option"),
    ],
)
def test_a_rejection_has_lsfs_words_and_status(lsf, arguments, words):
    result = lsf.bsub("-H", *arguments, "true", status=255)
    assert (result.stdout, words in result.stderr) == ("", True), result.stderr
    assert result.stderr.endswith(" Job not submitted.\n")
    assert lsf.cluster.json("jobs") == []


def test_warnings_come_after_the_id_which_clients_take_from_the_first_number(lsf):
    result = lsf.bsub(input="#BSUB -u me -H\ntrue\n#BSUB -n 2\n", stderr=subprocess.STDOUT)
    assert result.stdout.splitlines()[1:] == [
        "bsub: Warning: stdin:1: -u is ignored: no mail is sent.",
        "bsub: Warning: stdin:3: this #BSUB line comes after the first command, so it has no effect.",
    ]
    assert "UTF-16" in lsf.bsub(lsf.write("job.sh", SCRIPT.encode("utf-16")), status=255).stderr
    assert "is empty" in lsf.bsub(lsf.write("job.sh", ""), status=255).stderr
    assert "larger than the limit" in lsf.bsub(lsf.write("job.sh", SCRIPT + "#" * (5 << 20), 0o755), status=255).stderr
    assert "No command is specified" in lsf.bsub(input="#BSUB -H\n", status=255).stderr


def test_submitting_imports_nothing_heavy_and_installing_puts_no_bsub_on_path(lsf):
    assert not {"bsub", "sbatch"} & set(os.listdir(BIN))
    imported = lsf.bsub("-H", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "xce.compat.lsf.job_options" in imported
    assert not re.findall(r"(?m)\| +(msgspec|asyncio|dataclasses|subprocess|logging|rich)$", imported)


@pytest.mark.slow
def test_a_job_on_two_hosts_launches_tasks_with_whatever_environment(lsf):
    script = 'echo "$LSB_MCPU_HOSTS,$LSB_HOSTS,$A,$B"; blaunch "echo \\$XCE_HOST" | sort; blaunch h2 -n "exit 4"'
    result = lsf.bsub("-I", "-n", "3", "-R", "span[ptile=2]", "-env", "A=1", script, env={"B": "2"}, status=4)
    first, *hosts = result.stdout.splitlines()[1:]
    one, other = re.fullmatch(r"(h.) 2 (h.) 1,\1 \1 \2,1,", first).groups()
    assert hosts == sorted([one, one, other])
    assert "is not in one" in lsf.blaunch("true", status=255).stderr
    mistyped = lsf.bsub("-I", "blaunch cd / && blaunch h3 true", status=255)
    assert "<h3> is neither a command nor a host of this job" in mistyped.stdout + mistyped.stderr


@pytest.mark.slow
def test_an_interactive_job_has_our_streams_or_a_terminal(lsf):
    result = lsf.bsub(
        "-I", "-R", "bigmem", "-E", "echo pre", "-Ep", "touch post", "cat; exit 3", input="in\n", status=3
    )
    assert result.stdout.splitlines()[1:] == ["pre", "in"]
    assert result.stderr == "<<Waiting for dispatch ...>>\n<<Starting on h2>>\n"
    assert lsf.read("post") == ""
    terminal = Keyboard(lsf.cluster, "-Is", "stty size; read word; exit $word", program=path_of("bsub"))
    terminal.expect("30 100")
    terminal.type("7\n")
    assert terminal.process.wait(60) == 7


@pytest.mark.slow
def test_interrupting_a_wait_kills_the_job(lsf, gate):
    process = lsf.cluster.popen("-K", gate.wait, program=path_of("bsub"))
    job = re.search(r"\d+", process.stdout.readline())[0]
    assert "Starting" in process.stderr.readline() + process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 130
    assert lsf.cluster.ended(job)["reason"] == "cancelled"


@pytest.mark.slow
def test_rusage_only_reserves_memory_and_the_limit_kills(lsf):
    reserving = lsf.submit("-R", "rusage[mem=10]", GROW.format(3))
    limited = lsf.submit("-R", "rusage[mem=10]", "-M", "40", "-o", "out", GROW.format(60))
    capped = lsf.submit("-H", "-q", "short", "-R", "rusage[mem=10]", "true")
    rows = [lsf.cluster.ended(job) for job in (reserving, limited)]
    assert [(row["reason"], row["memory_bytes"]) for row in rows] == [(None, 10 << 20), ("memory", 10 << 20)]
    assert "limit of 40M" in rows[1]["detail"]
    assert "TERM_MEMLIMIT" in lsf.fields("exit_reason", limited)[0]
    assert "TERM_MEMLIMIT" in lsf.read("out")
    assert lsf.fields("memlimit", reserving, limited, capped) == ["-", "40 M", "1 G"]
    lsf.cluster.xce("modify", capped, "--mem", "20M")
    assert lsf.fields("memlimit", capped) == ["20 M"]


@pytest.mark.slow
def test_limits_and_warnings_send_their_signals_and_some_exit_codes_requeue(lsf, gate):
    late = lsf.submit("-W", "0.02", gate.wait)
    again = lsf.submit("-Q", "all ~2", "exit $XCE_ATTEMPT")
    busy = lsf.submit("-c", "0.002", "while :; do :; done")
    warned = lsf.submit("-W", "10", "-wa", "USR1", "-wt", "9.98", gate.wait)
    lsf.bwait("-w", f"ended({late}) && ended({again}) && ended({busy}) && ended({warned})")
    assert lsf.fields("exit_reason:13", busy) + lsf.fields("exit_code", warned) == ["TERM_CPULIMIT", "138"]
    assert lsf.fields("exit_code exit_reason:13", late, again) == ["140|TERM_RUNLIMIT", "2|-            "]


@pytest.mark.slow
def test_dependencies_by_name_element_and_exit_code(lsf, gate):
    first = lsf.submit("-J", "first[1-2]", f"[ $LSB_JOBINDEX = 1 ] || {{ {gate.wait}; exit 3; }}")
    paired = lsf.submit("-J", "second[1-2]", "-w", "done(first[*])", "true")
    rescue = lsf.submit("-w", f"exit({first}[2], >2) && numdone({first}, >=1)", "true")
    stuck, orphan = lsf.submit("-w", "fir*", "true"), lsf.submit("-w", first, "-ti", "true")
    lsf.await_stat(paired, "DONE", "PEND")
    assert "timed out" in lsf.bwait("-w", f"done({rescue})", "-t", "0.001", status=1).stderr
    gate.open()
    lsf.bwait("-w", f"done({rescue})")
    assert lsf.bwait("-w", f"done({first})", status=2).stderr == f"done({first}): Wait condition is never satisfied\n"
    assert lsf.fields("stat pend_reason", stuck, orphan) == [
        "PEND|Dependency condition invalid or never satisfied;",
        "EXIT|-",
    ]


@pytest.mark.slow
def test_the_first_alternative_that_fits_is_taken_and_a_duration_frees_it(lsf, gate):
    holder = lsf.submit("-R", "rusage[lic=2]", gate.wait)
    lsf.await_stat(holder, "RUN")
    assert lsf.bsub("-I", "-R", "rusage[lic=1||spare=1]", "echo $LSB_EXEC_RUSAGE").stdout.endswith("\nspare=1\n")
    brief = lsf.submit("-R", "rusage[spare=1:duration=1s]", gate.wait)
    lsf.await_stat(brief, "RUN")
    lsf.bsub("-K", "-R", "select[spare>0] rusage[spare=1]", "true")
    assert lsf.fields("stat", brief) == ["RUN"]


@pytest.mark.slow
def test_the_first_bsub_starts_a_personal_cluster_and_passes_on_exported_functions(cluster):
    turn_on(cluster, "lsf")
    assert "slurm" not in cluster.env["PATH"].split(os.pathsep)[1]
    lsf = Lsf(cluster)
    assert "My cluster name is xce" in lsf.lsid().stdout
    result = lsf.bsub("-K", "-N", "-o", "out", input="#!/bin/bash\nhi\n", env={"BASH_FUNC_hi%%": "() { echo hi; }"})
    assert "Started a personal cluster" in result.stderr
    assert lsf.read("out") == "hi\n"


def test_a_files_name_or_another_language_is_not_given_to_the_shell(lsf):
    lsf.write("run (1); touch oops", '#!/bin/sh\n#SBATCH -t 5\necho "$0" "$1"\n', 0o755)
    result = lsf.bsub("-I", "./run (1); touch oops", "$LSB_JOBINDEX")
    assert result.stdout.splitlines()[1:] == ["./run (1); touch oops 0"]
    assert ":2: #SBATCH lines have no effect here. `sbatch` reads them" in result.stderr
    assert "has no #! line" in lsf.bsub(lsf.write("train.py", "import os\n"), status=255).stderr


def test_a_job_knows_a_folder_that_is_not_utf8_and_keeps_the_way_to_its_cluster(lsf):
    lsf.cluster.work = lsf.cluster.work / os.fsdecode(b"caf\xe9 {job}")
    lsf.cluster.work.mkdir()
    line = 'test "$LS_SUBCWD" = "$(pwd)" && test "$XDG_STATE_HOME,$OTHER" = /state,'
    lsf.bsub("-K", "-env", "none", line, env={"XDG_STATE_HOME": "/state", "OTHER": "1"})


def test_a_reservation_binds_a_profile_is_kept_and_a_negation_is_warned_of(lsf):
    plain = lsf.submit("-H", "true")
    result = lsf.bsub("-U", "tapeout", "-app", "vcs", "-w", f"ended({plain}) && !done({plain})", "true")
    assert "-app is only kept" in result.stderr
    assert "! waits for a verdict" in result.stderr
    assert lsf.fields("application", "-app", "vcs") == ["vcs"]
    assert "Specified Hosts <h2>" in lsf.bjobs("-l", "-app", "vcs").stdout


@pytest.mark.slow
def test_a_dependency_can_ask_how_the_post_command_ended(lsf):
    job = lsf.submit("-H", "-J", "a[1-2]", "-Ep", "[ $LSB_JOBINDEX = 1 ] || [ -e mended ]", "true")
    rescue, sequel = (lsf.submit("-w", f"{state}({job})", "-ti", "true") for state in ("post_err", "post_done"))
    lsf.bresume(job)
    assert [lsf.cluster.ended(each)["reason"] for each in (rescue, sequel)] == [None, "dependency"]
    lsf.bwait("-w", f"done({job}) && post_done({job}[1]) && post_err({job}[2])")
    assert lsf.cluster.story(job).count("its post command failed") == 1

    lsf.write("mended", "")
    lsf.brequeue("-d", f"{job}[2]")
    lsf.bwait("-w", f"post_done({job})")
    lsf.bwait("-w", f"post_err({job})", status=2)

    wide = lsf.submit("-nnodes", "2", "-Ep", "false", "true")
    lsf.bwait("-w", f"post_err({wide})")
