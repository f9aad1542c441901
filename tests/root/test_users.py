"""A site whose daemons run as root, and two of its users."""

import json
import os
import pwd
import re
import shlex
import shutil
import tempfile
from base64 import b64encode
from pathlib import Path

import pytest

from tests.api.tools import Api, start_server
from tests.faults.site import Site, note_of, outcome
from tests.harness import BIN, alive, until
from tests.root.test_other_user import CLIENT
from tests.root.users import SYSTEM_PYTHON, User, install_for_everybody, new_account, new_group, python_for
from xce.home import SITE_HOME
from xce.worker.keeper import cgroups, procs
from xce.worker.keeper.notes import Stage

ONLY_OPERATORS = "Only operators may do that"


@pytest.fixture(scope="module")
def team():
    if os.geteuid() != 0 or not shutil.which("useradd"):
        pytest.skip("needs root and useradd")
    with new_group() as name:
        yield name


@pytest.fixture(scope="module")
def accounts(team):
    with new_account("ada", team) as first, new_account("bob") as second:
        yield first, second


@pytest.fixture(scope="module")
def program(accounts):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield install_for_everybody(Path(folder), accounts[0])


@pytest.fixture
def tmp_path(program):
    """Unlike pytest's, one that every user may enter."""
    folder = Path(tempfile.mkdtemp(dir=program.parent))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def roots_umask():
    return 0o022


@pytest.fixture
def site(cluster, roots_umask):
    cluster.work.chmod(0o755)
    before = os.umask(roots_umask)
    yield Site(cluster)
    os.umask(before)


@pytest.fixture
def ada(cluster, site, accounts, program):
    return User(accounts[0], cluster, program)


@pytest.fixture
def bob(cluster, site, accounts, program):
    return User(accounts[1], cluster, program)


def test_a_job_runs_as_its_owner_with_their_groups_and_limits(cluster, team, ada, bob):
    cluster.start_worker(slots=1)  # so that one launcher serves both
    show = "grep -E '^(Uid|Gid|CapPrm):' /proc/self/status; id -Gn; ulimit -n; umask; ls /proc/$$/fd"
    for user, groups, files in (ada, [ada.name, team], 200), (bob, [bob.name], 300):
        said = user.run("sh", "-c", f'ulimit -Sn {files}; umask 027; exec "$@"', "-", user.program, "run", "--",
                        "sh", "-c", show).stdout  # fmt: skip
        uids, gids, capabilities, *rest = map(str.split, said.splitlines())
        assert (uids[1:], gids[1:]) == ([str(user.uid)] * 4, [str(user.gid)] * 4)
        assert int(capabilities[1], 16) == 0
        assert rest == [groups, [str(files)], ["0027"], ["0"], ["1"], ["2"]]

    (ada.home / "job.sh").write_text("#!/bin/sh\necho $USER > /dev/stdout; id -un >&2\n")
    job = int(ada.xce("submit", "--output", "new/out", "job.sh", env={"USER": "root"}, umask=0o027).stdout)
    ada.xce("wait", job)
    assert cluster.job(job)["user"] == ada.name
    assert ada.xce("logs", job).stdout == f"root\n{ada.name}\n"
    made = [path.stat() for path in (ada.home / "new", ada.home / "new/out")]
    assert [(each.st_uid, each.st_mode & 0o777) for each in made] == [(ada.uid, 0o750), (ada.uid, 0o640)]


def test_a_job_writes_and_its_output_is_read_only_where_its_owner_could(cluster, team, ada, bob):
    cluster.start_worker()
    roots, shared = cluster.work / "roots", cluster.work / "shared"
    roots.write_text("untouched")
    roots.chmod(0o600)
    shared.mkdir()
    shutil.chown(shared, group=team)
    shared.chmod(0o770)
    (bob.home / "link").symlink_to(roots)

    ada.xce("wait", ada.submit("echo ours", "--output", shared / "ada"))
    for option, path in [
        ("--output", shared / "bob"),
        ("--output", cluster.work / "new" / "out"),
        ("--output", "link"),
        ("--error", roots),
        ("--cwd", ada.home),
    ]:
        row = cluster.ended(bob.submit("echo written", option, path))
        assert outcome(row) == ("EXIT", "launch", None, 1)
        assert "Permission denied" in row["detail"]
    assert "Permission denied" in bob.xce("run", "--", "touch", shared / "bob", status=1).stderr
    assert (roots.read_text(), os.listdir(shared)) == ("untouched", ["ada"])
    assert not (cluster.work / "new").exists()
    assert cluster.host("w1")["status"] == []

    job = bob.submit(f"ln -sf {roots} out", "--output", "out")
    bob.xce("wait", job)
    assert "Permission denied" in bob.refusal("logs", job)


def test_cgroups_hold_a_job_to_its_cpus_and_memory(cluster, ada):
    if not all(parents := cgroups.discover()):
        pytest.skip(f"needs cgroups, but {parents.describe()}")
    cluster.start_worker()
    latch = cluster.latch()
    (cluster.work / "latch0").chmod(0o644)
    job = ada.submit(latch.wait, "--cpus", 2, "--mem", "64M")
    note = note_of(cluster, job)[1]

    def setting(*names):
        (path,) = (path for group in note.cgroups for name in names for path in Path(group).glob(name))
        return path

    quota, memory = setting("cpu.max", "cpu.cfs_quota_us"), setting("memory.max", "memory.limit_in_bytes")
    assert quota.read_text().split()[0] == "200000"  # microseconds in each tenth of a second
    until(lambda: memory.read_text() == f"{64 << 20}\n", "the limit to be set")
    assert all(cgroups.members((group,)) == [note.main[0]] for group in note.cgroups)
    assert ada.run("find", *note.cgroups, "-writable", "!", "-name", "cgroup.event_control").stdout == ""
    latch.open()
    ada.xce("wait", job)
    assert not any(map(os.path.exists, note.cgroups))

    # `tail` keeps all of a line that never ends. The kernel kills it, and the shell's own success does not hide that.
    hog = cluster.ended(ada.submit("head -c 1G /dev/zero | tail > /dev/null; true", "--mem", "32M"))
    assert (hog["state"], hog["reason"]) == ("EXIT", "memory")
    assert "its limit of 32M" in hog["detail"]


def test_users_control_only_their_own_jobs_and_the_story_says_who_did_what(cluster, site, ada, bob):
    cluster.start_worker()
    running, held, own = ada.submit("sleep 1000"), ada.submit("true", "--hold"), bob.submit("true", "--hold")
    cluster.await_state(running, "RUN")
    before = cluster.story(running), cluster.story(held)
    for command in [
        *((action, running) for action in ("cancel", "suspend", "resume", "requeue")),
        ("cancel", "--force", running),
        ("signal", "KILL", running),
        ("hold", held),
        ("release", held),
        ("modify", held, "--env", "A=b"),
        ("cancel", "--user", ada.name),
        ("cancel", own, held),
    ]:
        assert f"is {ada.name}'s, so only they or an operator may control it" in bob.refusal(*command)
    assert cluster.job(own)["state"] == "HELD"
    assert bob.xce("cancel", "--state", "HELD,RUN").stdout == f"Cancelled job {own}.\n"
    assert (cluster.story(running), cluster.story(held)) == before

    site.configure(f"operators: [{bob.name}]")
    bob.xce("suspend", running)
    ada.xce("resume", running)
    bob.xce("modify", held, "--priority", 3)
    bob.xce("release", held)
    bob.xce("cancel", running)
    assert cluster.ended(running)["reason"] == "cancelled"
    assert cluster.ended(held)["user"] == ada.name
    assert (ada.home / f"xce-{held}.out").stat().st_uid == ada.uid
    bob.xce("logs", held)

    def actors(job):
        events = json.loads(ada.xce("story", job, "--json").stdout)
        return [name for event in events for name in re.findall(r"by (xce-[\w-]+)", event["detail"])]

    assert actors(running) == [ada.name, bob.name, ada.name, bob.name]
    assert actors(held) == [ada.name, bob.name, bob.name]


@pytest.mark.parametrize("roots_umask", [0])
def test_no_command_or_file_shows_anothers_script_environment_or_output(cluster, ada, bob):
    cluster.start_worker()
    (ada.home / "job.sh").write_text("#!/bin/sh\n# swordfish-script\necho $WORD-output; sleep 1000\n")
    secret = {"WORD": "swordfish"}
    job = int(ada.xce("submit", "job.sh", "swordfish-argument", env=secret).stdout)
    assert ada.xce("run", "--", "sh", "-c", "echo $WORD-attached", env=secret).stdout == "swordfish-attached\n"
    until(lambda: ada.xce("logs", job).stdout == "swordfish-output\n", "the output")
    ada.xce("wait", listed := int(ada.xce("submit", "--each-line", "-", input=": swordfish-item").stdout))
    assert json.loads(ada.xce("jobs", listed, "--json").stdout)[0]["item"] == ": swordfish-item"

    for command in ("logs", job), ("logs", "-f", job), ("logs", job + 1):
        assert "only they or an operator may read its output" in bob.refusal(*command)
    assert ONLY_OPERATORS in bob.refusal("backup", "saved")
    assert ada.name in bob.xce("jobs", job).stdout
    for command in ("jobs", "--all"), ("story", job), ("story", job + 1), ("status",), ("config", "show"):
        assert "swordfish" not in bob.xce(*command, "--json").stdout

    # By name, since some folders can be entered but not listed.
    paths = [path for path in cluster.home.rglob("*") if not path.is_socket()]
    holders = {path.parent.name for path in paths if path.is_file() and b"swordfish" in path.read_bytes()}
    assert holders >= {"state", "scripts", "output"}

    def open_to_bob(test):
        found = bob.run("find", cluster.home, *paths, "-maxdepth", 0, test, status=None).stdout.split()
        return {re.sub(r"\d+", "N", str(Path(path).relative_to(cluster.home))) for path in found}

    registrations = {f"run/{role}-N.daemon" for role in ("controller", "scheduler", "worker")}
    host_file = "workers/wN/scripts/N.hosts"  # every job of that width shares it, and it names only the host
    assert open_to_bob("-readable") == {".", "cluster.json", "run", host_file, *registrations}
    assert open_to_bob("-writable") == set()


def test_only_operators_change_hosts_queues_and_the_configuration(cluster, site, ada, bob):
    cluster.start_worker()
    site.configure(f"operators: [{ada.name}]")
    (cluster.work / "coup.yaml").write_text(f"operators: [{bob.name}]")
    before = [cluster.json(*command) for command in (["hosts"], ["queues"], ["config", "show"])]
    for command in [
        *(("host", action, "w1") for action in ("close", "open", "drain", "forget", "revoke")),
        ("queue", "pause", "normal"),
        ("config", "apply", cluster.work / "coup.yaml"),
    ]:
        assert ONLY_OPERATORS in bob.refusal(*command)
    assert [cluster.json(*command) for command in (["hosts"], ["queues"], ["config", "show"])] == before

    ada.xce("host", "close", "w1", "--reason", "bad fan")
    assert f"closed (by {ada.name}: bad fan)" in bob.xce("hosts").stdout
    ada.xce("queue", "pause", "normal")
    ada.xce("config", "apply", cluster.work / "coup.yaml")
    assert ONLY_OPERATORS in ada.refusal("queue", "resume", "normal")
    bob.xce("queue", "resume", "normal")
    assert "runs no jobs for root" in cluster.xce("submit", "--", "true", status=1).stderr


@pytest.mark.parametrize("roots_umask", [0o077])
def test_a_new_user_with_no_set_up_submits_beside_the_controller_and_on_a_login_host(cluster, ada, bob):
    cluster.join_worker("node")
    cluster.join_worker("login", trusted=True, slots=0)

    def newcomer(home, *arguments, **settings):
        """In a mount namespace, where `home` is the machine's default."""
        mount = f'mount -t tmpfs -o mode=755 tmpfs {os.path.dirname(SITE_HOME)}; ln -s {home} {SITE_HOME}; exec "$@"'
        namespace = "unshare", "--mount", "sh", "-ec", mount, "-"
        login = "setpriv", "--reuid", ada.uid, "--regid", ada.gid, "--init-groups", "env", "-i"
        return ada.run(*namespace, *login, ada.program, *arguments, user=0, group=0, **settings)

    login = cluster.machine("login")
    for home in cluster.home, login["XCE_HOME"]:
        said = newcomer(home, "run", "--", "sh", "-c", "id -un; echo $XCE_HOSTS")
        assert (said.stdout, said.stderr) == (f"{ada.name}\nnode\n", "")
    assert os.listdir(ada.home) == []
    job = int(newcomer(login["XCE_HOME"], "submit", "-", input="id -un").stdout)
    ada.xce("wait", job, env=login)
    assert ada.xce("logs", job, env=login).stdout == f"{ada.name}\n"

    assert "only they or an operator" in bob.refusal("logs", job, env=login)
    assert ONLY_OPERATORS in bob.refusal("queue", "close", "normal", env=login)
    assert "not invited with --trusted" in bob.refusal("jobs", env=cluster.machine("node"))


@pytest.mark.parametrize("roots_umask", [0o077])
def test_tasks_run_as_the_jobs_owner_on_an_untrusted_host_that_lacks_its_folder(cluster, team, ada, bob):
    cluster.join_worker("a")
    private = f'mount -t tmpfs tmpfs {cluster.work}; exec {BIN}/xce "$@"'
    arguments = "worker", "--name", "b", "--slots", 8, "--join", cluster.invite("b")  # the smaller host comes first
    cluster.start(
        "--mount", "sh", "-ec", private, "-", *arguments, program=shutil.which("unshare"), env=cluster.machine("b")
    )
    cluster.await_host("b")

    latch = cluster.latch()
    os.chmod(cluster.work / "latch0", 0o666)
    task = f"{ada.program} launch --host b"
    probe = "'id -un; id -Gn; pwd; ls /proc/$$/fd; cat /proc/$PPID/environ'"
    task = f"{task} pwd; {task} --cwd / --shell {probe}"
    job = ada.submit(f"{task}; echo $XCE_HOSTFILE > where; {latch.wait}", "--hosts", 2)
    (host_file,) = cluster.await_lines(f"{ada.name}/where")
    notice, *lines, denial = ada.xce("logs", job).stdout.splitlines()
    assert notice == f"xce: On b, cannot enter {cluster.work / ada.name}: No such file or directory."
    assert lines == [ada.name, f"{ada.name} {team}", "/", "0", "1", "2"]
    assert "Permission denied" in denial  # the placeholder's memory is a copy of the keeper's

    assert "Permission denied" in bob.refusal("launch", "true", env={"XCE_HOSTFILE": host_file, "XCE_HOST": "a"})
    (copy := Path(f"{host_file}.copy")).write_text(Path(host_file).read_text())
    copy.chmod(0o644)  # so that it is the worker that refuses
    for user in ada, bob:
        outside = {"XCE_HOSTFILE": str(copy), "XCE_HOST": "a"}
        assert "belongs to no job" in user.refusal("launch", "--host", "b", "true", env=outside)
    latch.open()
    ada.xce("wait", job)


def test_terminals_tasks_and_extras_have_only_their_owners_rights(cluster, ada, bob):
    cluster.start_worker()
    whose = "id -un; stat -c %U $(tty); echo again > /dev/tty"
    assert ada.xce("run", "--pty", "--", "sh", "-c", whose, input="").stdout.split() == [ada.name, ada.name, "again"]
    assert ada.xce("run", "--input", "-", "--", "sh", "-c", "cat > /dev/stdout", input="mine").stdout == "mine"
    (secret := bob.home / "secret").write_text("bob's")
    assert "Permission denied" in ada.xce("run", "--input", secret, "--", "cat", status=127).stderr

    latch = cluster.latch()
    os.chmod(cluster.work / "latch0", 0o666)
    job = ada.submit(latch.wait, "--pre", "id -un", "--post", "id -un", "--output", "out", "--mem", "200M")
    cluster.await_state(job, "RUN")
    assert ada.xce("launch", "--job", job, "id", "-un").stdout == f"{ada.name}\n"
    assert "only they may" in bob.refusal("launch", "--job", job, "true")
    assert "only they may" in cluster.xce("launch", "--job", job, "true", status=1).stderr  # an operator
    latch.open()
    ada.xce("wait", job)
    assert cluster.lines(f"{ada.name}/out") == [ada.name] * 2

    for output in (ada.home / "report", secret):
        options = {"cwd": base64(ada.home), "output": base64(output), "handling": {"report": "here"}}
        request = {"op": "Submit", "key": output.name, "argv": [base64("true")], "options": options}
        reply = ada.run(SYSTEM_PYTHON, "-c", CLIENT, *cluster.home.glob("run/controller*.sock"), json.dumps(request))
        cluster.ended(json.loads(reply.stdout)["result"]["results"][0]["job"])
    assert "Successfully completed." in (ada.home / "report").read_text()
    assert secret.read_text() == "bob's"


def base64(text):
    return b64encode(os.fsencode(text)).decode()


def test_a_worker_that_is_not_root_runs_and_speaks_for_only_its_own_user(cluster, ada, bob):
    desk = ada.join_worker("desk")
    waiting = bob.submit("true")
    assert ada.xce("run", "--", "id", "-un", env=desk).stdout == f"{ada.name}\n"
    assert "serves only its own user" in bob.refusal("jobs", env=desk)
    assert (cluster.job(waiting)["state"], cluster.job(waiting)["attempt"]) == ("PEND", 0)
    cluster.start_worker()
    assert cluster.ended(waiting)["hosts"] == ["w1"]


def test_a_launch_that_hangs_on_its_owners_file_holds_up_nobody_and_can_be_cancelled(cluster, site, ada, bob):
    site.configure("kill_grace: 0")
    cluster.start_worker()
    ada.run("mkfifo", "nobody-reads")
    hung = ada.submit("touch ran", "--output", "nobody-reads")
    note = note_of(cluster, hung, Stage.SPAWNING)[1]
    (child,) = until(lambda: procs.Table().children.get(note.launcher[0]), "the launcher to fork")
    assert bob.xce("run", "--", "echo", "past").stdout == "past\n"
    ada.xce("cancel", hung)
    assert outcome(cluster.ended(hung)) == ("EXIT", "cancelled", None, 1)
    assert not alive(child.pid)
    assert os.listdir(ada.home) == ["nobody-reads"]
    assert not cluster.charged()


def test_a_prolog_runs_as_root_and_a_starter_as_the_jobs_owner(cluster, site, ada):
    site.configure(
        f"""prolog: /bin/sh -c 'echo $(id -un) $XCE_USER > {cluster.work}/prolog'
queues:
  normal:
    starter: /bin/sh -c 'id -un; exec "$@" 3>&-' starter
    starter_timeout: 1m"""
    )
    cluster.start_worker()
    assert ada.xce("run", "--", "echo", "job").stdout == f"{ada.name}\njob\n"
    assert cluster.lines("prolog") == [f"root {ada.name}"]


def test_a_user_without_an_account_on_the_host_fails_alone(cluster, site, program):
    cluster.start_worker()
    with new_account("cyd") as account:
        job = User(account, cluster, program).submit("true", "--hold", "--array", "1-4")
    cluster.xce("release", job)
    cluster.xce("wait", job, status=1)
    for row in cluster.json("jobs", job):
        assert outcome(row) == ("EXIT", "launch", None, 1)
        assert f"there is no user {account.pw_name}" in row["detail"]
    assert cluster.host("w1")["status"] == []


def test_a_function_runs_as_its_user_and_only_they_get_its_result(cluster, ada, bob):
    cluster.start_worker()
    python, library = python_for(pwd.getpwuid(ada.uid)), {"PYTHONPATH": str(ada.program.parent / "lib")}
    call = """
import os, xce
with xce.Executor() as executor:
    print(*executor.submit(lambda: (os.environ["XCE_JOB_ID"], os.getuid())).result())
    print(*map(len, executor.map(bytes, [3, 100_000])), repr(executor.submit(open, "/etc/shadow").exception()))
"""
    job, uid, rest = ada.run(python, "-c", call, env=library).stdout.split(maxsplit=2)
    assert (int(uid), rest) == (ada.uid, "3 100000 PermissionError(13, 'Permission denied')\n")
    fetch = f"""
from xce.client.connection import Connection
from xce.client.jobs import OutputReader
from xce.home import Home
try:
    print(any(data for _, data in OutputReader(Connection(Home.find()), {job}, None, follow=False, result="read")))
except Exception as error:
    print(error)
"""
    assert ada.run(python, "-c", fetch, env=library).stdout == "True\n"
    assert ada.name in bob.run(python, "-c", fetch, env=library).stdout


def test_a_token_has_its_users_rights_and_no_more(cluster, ada, bob):
    cluster.start_worker()
    url = start_server(cluster).url
    hers, his = (Api(url, user.xce("token", "create").stdout.strip()) for user in (ada, bob))
    job = hers.submit("id -un; pwd")
    assert his.wait(job) == {"DONE": 1}
    assert hers.get(f"/jobs/{job}/logs") == f"{ada.name}\n{ada.home}\n"
    assert ([row["id"] for row in his.all(user=ada.name)], his.all(user=bob.name)) == ([job], [])
    his.get(f"/jobs/{job}/logs", 403), his.post(f"/jobs/{job}/requeue", 403), his.post("/hosts/w1/close", 403)

    body, key = {"command": ["true"]}, {"Idempotency-Key": "the same"}
    assert len({each.post("/jobs", 201, json=body, headers=key)["id"] for each in (hers, his)}) == 2

    (listed,) = json.loads(ada.xce("token", "list", "--json").stdout)
    assert "You have no token" in bob.xce("token", "revoke", listed["id"], status=2).stderr
    assert not his.get("/session")["operator"]
    cluster.configure(f"operators: [{bob.name}]")
    assert his.get("/session")["operator"]
    his.post("/hosts/w1/close", 204)
    bob.xce("token", "revoke", listed["id"])
    hers.get("/jobs", 401)


def test_no_dialect_shows_or_controls_anothers_job(cluster, ada, bob, program):
    (interpreter := program.with_name("xce-compat")).write_text(program.read_text().replace("xce.cli.", "xce.compat."))
    interpreter.chmod(0o755)

    def speak(user, command, *arguments, **settings):
        result = user.run(interpreter, command, *arguments, **settings)
        return result.stdout + result.stderr

    cluster.start_worker()
    line = "echo swordfish $WORD; sleep 1000"
    speak(ada, "bsub", "-J", "sim", "-o", "out", "-E", ": swordfish", line, env={"WORD": "swordfish"})
    speak(ada, "sbatch", "-J", "sim", "--export=ALL,WORD=swordfish", "--wrap", line)
    until(lambda: all("swordfish" in speak(ada, "bpeek", job, status=None) for job in (1, 2)), "their output")
    assert speak(ada, "bjobs", "-l").count("swordfish") == 2

    for listing in (
        "bjobs -l -u all",
        "bjobs -u all -json -o 'name command'",
        "bhist -l -u all",
        "squeue -o %j,%o",
        "sacct -a -P -o ALL",
        "scontrol show job",
    ):
        shown = speak(bob, *shlex.split(listing))
        assert ("sim" in shown, "swordfish" in shown) == (True, False), listing
    for job in (1, 2):
        for command in ("bpeek", "bkill", "bstop", "brequeue", "bmod -W 1"):
            assert "swordfish" not in speak(bob, *command.split(), job, status=255)
        for command in ("scancel", "scancel -f -s KILL", "scontrol suspend", "scontrol requeue"):
            assert "permission denied" in speak(bob, *command.split(), job, status=1)
        assert "swordfish" not in speak(bob, "srun", "--jobid", job, "--overlap", "env", status=1)
    speak(bob, "bkill", "-u", "all", "0", status=255)
    speak(bob, "scancel", "--name", "sim")
    assert "No matching job found" in speak(bob, "bsub", "-w", "done(sim)", "true", status=255)
    rows = cluster.json("jobs")
    assert [(row["state"], row["attempt"], row["time_limit_seconds"]) for row in rows] == [("RUN", 1, None)] * 2
