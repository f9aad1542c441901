"""What a submitted job is given, and where its output goes."""

import os
import stat
import sys

import pytest

from tests.commands.tools import fields

AWKWARD = [b"two words", b"new\nline", b"'\",\\", b"$HOME;*", b"\xff\xfe", b"", b"--", b"--name", b"{}", b"%j"]


def output_of(cluster, *arguments, **settings):
    job = int(cluster.xce("submit", "--output", "out", *arguments, **settings).stdout)
    cluster.xce("wait", job)
    return (cluster.work / "out").read_bytes()


def test_submit_prints_the_id_alone_and_stderr_joins_the_output(idle):
    result = idle.xce("submit", "--", "sh", "-c", "echo out; echo err >&2; cat")
    job = int(result.stdout)
    assert (result.stdout, result.stderr) == (f"{job}\n", "")
    idle.xce("wait", job)
    assert {path.name: path.read_text() for path in idle.work.iterdir()} == {f"xce-{job}.out": "out\nerr\n"}


def test_arguments_and_variables_arrive_byte_for_byte(idle):
    assert output_of(idle, "--", "printf", r"%s\0", *AWKWARD).split(b"\0")[:-1] == AWKWARD
    variables = {"ODD": os.fsdecode(b"|".join(AWKWARD)), "BASH_FUNC_f%%": "() {  echo f\n}", "OLD": "1", "LC_ALL": "C"}
    seen = output_of(idle, "--env", "OLD=2", "--env", b"NEW=a=\xff", "--", "env", "-0", env=variables).split(b"\0")
    expected = {os.fsencode(f"{name}={value}") for name, value in (variables | {"OLD": "2"}).items()}
    assert expected | {b"NEW=a=\xff"} <= set(seen)


def test_a_job_gets_no_locale_that_its_submitter_lacked(idle):
    assert b"LC_CTYPE=\n" in output_of(idle, "--", "env", env={"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""})


def test_a_job_is_told_about_itself_and_not_about_the_job_that_submitted_it(idle):
    command = "echo $XCE_JOB_ID ${XCE_ARRAY_INDEX-no} ${XCE_ITEM-no} $XCE_ATTEMPT $XCE_CPUS $XCE_HOSTS $OMP_NUM_THREADS"
    outer = {"XCE_JOB_ID": "999", "XCE_ARRAY_INDEX": "5", "XCE_ITEM": "x"}
    job, *rest = output_of(idle, "--cpus", 3, "--", "sh", "-c", command, env=outer).decode().split()
    assert rest == ["no", "no", "1", "3", *idle.job(job)["hosts"], "3"]
    assert output_of(idle, "--", "printenv", "OMP_NUM_THREADS", env={"OMP_NUM_THREADS": "7"}) == b"7\n"


def test_a_job_gets_the_submitters_folder_and_umask(idle):
    assert output_of(idle, "--", "sh", "-c", "pwd; umask", umask=0o027).decode().split() == [str(idle.work), "0027"]
    assert stat.S_IMODE((idle.work / "out").stat().st_mode) == 0o640


def test_odd_paths_are_taken_literally_and_a_missing_output_folder_is_made(idle):
    folder = idle.work / os.fsdecode(b"-a b %j $x \xff")
    folder.mkdir()
    options = f"--cwd={folder.name}", "--output=-new/$y %j 100%%", "--error", idle.work / "e%j", "--name", "a/b"
    row = idle.ended(job := idle.submit("echo out; echo err >&2", *options))
    assert (folder / f"-new/$y {job} 100%").read_text() == "out\n"
    assert (idle.work / f"e{job}").read_text() == "err\n"
    assert fields(row, "output error") == (f"{idle.work}/-a b %j $x \\xff/-new/$y {job} 100%", f"{idle.work}/e{job}")


def test_a_first_attempt_replaces_its_output_and_a_rerun_appends(idle):
    (idle.work / "out").write_text("from another job\n")
    job = idle.submit("echo attempt $XCE_ATTEMPT", "--output", "out")
    idle.xce("wait", job)
    idle.xce("requeue", job)
    assert fields(idle.ended(job), "state attempt") == ("DONE", 2)
    assert (idle.work / "out").read_text() == "attempt 1\nattempt 2\n"


def test_a_script_is_copied_at_submission_and_options_outrank_its_directives(idle):
    script = idle.work / "job.sh"
    script.write_text(
        "#!/bin/sh\n# a comment\n\n#XCE --name 'my #1' --hold  # why\n#XCE --cpus=2 --priority 1 --env A=script\n"
        '#XCE --env B=script\necho $A $B "$@"\n#XCE --queue other\n'
    )
    result = idle.xce("submit", "--priority", 5, "--env", "B=option", "job.sh", "x", "-y")
    assert "job.sh:8: this #XCE line comes after the first command" in result.stderr
    script.unlink()
    row = idle.job(job := int(result.stdout))
    assert fields(row, "state name cpus priority queue") == ("HELD", "my #1", 2, 5, "normal")
    idle.xce("release", job)
    idle.xce("wait", job)
    assert idle.xce("logs", job).stdout == "script option x -y\n"


@pytest.mark.parametrize(
    "script",
    [
        b"echo fine",
        f"#!{sys.executable} -I\nimport sys\nprint('fine' * sys.flags.isolated)\n".encode(),
        b"\xef\xbb\xbf#!/bin/sh\r\n#XCE --env WORD=fine\r\necho $WORD\r\n",
        "#XCE\N{NO-BREAK SPACE}--env\N{NO-BREAK SPACE}WORD=fine\necho $WORD\n".encode(),
    ],
    ids=["no interpreter line", "python", "from Windows", "from a web page"],
)
def test_kinds_of_script(idle, script):
    (idle.work / "job").write_bytes(script)
    assert output_of(idle, "job") == b"fine\n"


def test_what_a_script_seems_to_say_but_does_not_gets_a_warning(idle):
    (idle.work / "job").write_text(
        "#XCE --hold --env A=$HOME/a --env 'B=$meant' --name '\N{EN DASH}a' # $no\n"
        "#!/bin/bash\n#XCE: --cpus 2\n#SBATCH -c 2\n#SBATCH -t 5\n##XCE --cpus 2\ntrue\n#BSUB -n 2\n"
    )
    causes = (
        "job:1: $HOME is taken as it",
        "job:2: #! counts only",
        "job:3: this is only a",
        "job:4: #SBATCH lines have no effect here. `sbatch` reads them",
    )
    for cause, line in zip(causes, idle.xce("submit", "job").stderr.splitlines(), strict=True):
        assert cause in line


def test_a_doubtful_submission_is_queued_with_a_warning(idle):
    (idle.work / "here.sh").write_text("true\n")
    idle.ended(failed := idle.submit("false"))
    for arguments, cause in [
        (["--", "ls | wc"], "No shell runs the command"),
        (["--", "here.sh"], "write ./here.sh"),
        (["--begin", "2020-01-01T00:00Z", "--", "true"], "--begin is in the past"),
        (["--each-line", "here.sh", "--env", "A={}"], "{} in --env is taken as it stands"),
        (["--after", failed, "--", "true"], f"will never run, because job {failed} ended EXIT"),
    ]:
        result = idle.xce("submit", *arguments)
        assert cause in result.stderr and int(result.stdout) > failed


def test_an_id_that_cannot_be_printed_is_not_lost(idle):
    with open("/dev/full", "w") as full:
        said = idle.xce("submit", "--hold", "--", "true", stdout=full, status=1).stderr
    assert f"Job {idle.json('jobs')[0]['id']} is queued" in said
    idle.xce("submit", "--hold", "--", "true", preexec_fn=lambda: os.close(1))
    assert len(idle.json("jobs")) == 2


def test_a_script_may_come_from_standard_input(idle):
    assert output_of(idle, "-", input="echo piped\n") == b"piped\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "no-such-command"], "cannot run no-such-command: there is no such command"),
        (["--", "./plain"], "cannot run ./plain: Permission denied"),
        (["--cwd", "gone", "--", "true"], "/gone: No such file or directory"),
        (["--output", "plain/out", "--", "true"], "/plain/out: Not a directory"),
        (["plain"], "cannot run /no/such/shell: No such file or directory"),
    ],
)
def test_what_cannot_start_ends_as_launch_with_the_cause_in_its_story(idle, arguments, cause):
    (idle.work / "plain").write_text("#!/no/such/shell\n")
    row = idle.ended(job := int(idle.xce("submit", *arguments).stdout))
    assert fields(row, "state reason exit_code attempt started_at") == ("EXIT", "launch", None, 1, None)
    assert cause in row["detail"]
    assert cause in idle.story(job)
    assert not (idle.work / "gone").exists()


def test_retries_rerun_a_failure_as_often_as_allowed(idle):
    recovers, never = idle.submit("test $XCE_ATTEMPT = 2", "--retries", 5), idle.submit("exit 7", "--retries", 2)
    assert fields(idle.ended(recovers), "state attempt exit_code") == ("DONE", 2, 0)
    assert fields(idle.ended(never), "reason attempt exit_code") == ("failed", 3, 7)
    assert "retry 2 of 2, after failed: exit code 7" in idle.story(never)


def test_a_job_is_ended_at_its_run_limit_and_at_its_memory_limit(idle):
    slow = idle.submit("trap '' TERM; sleep 600", "--time", "200ms")
    greedy = idle.submit(f"exec {sys.executable} -c 'import time; x = b\"x\" * 10**8; time.sleep(600)'", "--mem", "30M")
    assert fields(idle.ended(slow), "state reason time_limit_seconds") == ("EXIT", "timeout", 0.2)
    assert fields(idle.ended(greedy), "state reason memory_bytes") == ("EXIT", "memory", 30 << 20)


def test_begin_keeps_a_job_back_until_its_time(idle):
    far, soon = idle.submit("true", "--begin", "2999-01-01T00:00Z"), idle.submit("true", "--begin", "+500ms")
    assert idle.ended(soon)["state"] == "DONE"
    assert fields(idle.job(far), "state detail") == ("PEND", "not before 2999-01-01T00:00:00.000Z")
    idle.xce("modify", far, "--begin", "now")
    idle.xce("wait", far)
