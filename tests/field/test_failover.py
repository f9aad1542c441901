"""Cases 1 to 6: controllers that die, stall and come back."""

import json
import shutil
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from tests.api.tools import Api, start_server, token
from tests.compat.tools import path_of, run, turn_on
from tests.etcd.conftest import etcd, machines  # noqa: F401
from tests.faults.site import await_death, await_log, await_spooled_end, end, freeze, keeper_pid, outcome, spooled, thaw
from tests.harness import BIN, PATIENCE, until
from tests.rejoin.harness import SILENCE
from tests.rejoin.harness import Cluster as Cores
from xce.home import Home, short_path
from xce.model.facts import HostSilent, Submitted, decode_entry
from xce.protocol.daemons import Joined
from xce.protocol.framing import FrameDecoder, frame
from xce.state import snapshot
from xce.worker.keeper import procs

RECORD_A_RUN = "echo $XCE_JOB_ID >> runs"
CROWD = 200


@contextmanager
def log_held(cluster):
    """Meanwhile no controller can commit anything, or take over."""
    with closing(sqlite3.connect(cluster.home / "state" / "log.db", isolation_level=None, timeout=PATIENCE)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def connection_to(cluster, pid):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        with short_path(str(cluster.home / "run" / f"controller-{pid}.sock")) as path:
            connection.connect(path)
        yield connection


def send(connection, message):
    connection.sendall(frame(json.dumps(message).encode()))


def receive(connection):
    """Empty if the other end hangs up."""
    frames = FrameDecoder()
    with suppress(ConnectionResetError):
        while data := connection.recv(1 << 16):
            for body in frames.feed(data):
                return json.loads(body)
    return {}


def in_python(code):
    return BIN / "python", "-c", f"import xce; client = xce.Client(); {code}"


@pytest.mark.slow
def test_01_an_exit_waits_on_the_hosts_disk_until_a_controller_has_committed_it(cluster, site_with_standby):
    worker, latches = cluster.start_worker(), [cluster.latch(), cluster.latch()]
    uncommitted, unheard = jobs = [cluster.submit(f"{RECORD_A_RUN}; {latch.wait}; exit 7") for latch in latches]
    for job in jobs:
        cluster.await_state(job, "RUN")
    keeper, primary = procs.look_up(keeper_pid(cluster)).identity, site_with_standby.primary

    with log_held(cluster):
        latches[0].open()
        await_log(primary, "database is locked")  # so it has heard of that end
        end(primary)
        latches[1].open()
        await_spooled_end(cluster, unheard)
        end(worker)
        await_death(keeper)  # now only the disk knows
        assert {attempt.job for attempt in spooled(cluster).unacknowledged} == {uncommitted, unheard}
    cluster.start_worker()

    assert cluster.json("status")["primary"] == site_with_standby.addresses[1]
    assert [outcome(cluster.ended(job)) for job in jobs] == [("EXIT", "failed", 7, 1)] * 2
    assert sorted(map(int, cluster.lines("runs"))) == jobs
    until(lambda: not spooled(cluster).unacknowledged, "the host to let go of the outcomes")


# A controller that never doubts its term, so that only the log stands in its way.
HEEDLESS = """
import asyncio
from xce.net.dial import Dialer
from xce.store.etcd_election import Election
Election.doubt = lambda self: None
Election.hold = Dialer.succeeded = lambda *_: asyncio.Event().wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize("patch", [None, HEEDLESS], ids=["as it is", "heedless"])
def test_02_a_primary_that_wakes_after_a_takeover_changes_nothing(machines, etcd, patch):  # noqa: F811
    old, node = machines.first_head(etcd.url, patch=patch), machines.node()
    node.configure("allow_root_jobs: true\nlost_after: 1ms\n")
    latch = node.latch()
    assert node.submit(f"{RECORD_A_RUN}; {latch.wait}; exit 7") == 1
    node.await_state(1, "RUN")
    new = machines.another_head()
    read = {"op": "Queues"}
    write = {"op": "Submit", "key": "k", "argv": ["dHJ1ZQ=="], "options": {"name": "late", "cwd": "Lw==", "hold": True}}

    with connection_to(old, old.controller.pid) as reader, connection_to(old, old.controller.pid) as writer:
        for connection in (reader, writer):
            send(connection, read)
            receive(connection)  # so the old primary has taken it as its own
        freeze(old.controller.pid)
        assert (node.submit("true", "--hold"), node.submit("sleep 11")) == (2, 3)
        node.xce("wait", 3)  # for longer than a host may be silent
        # Both lie in its sockets when it wakes, before it can have heard from etcd.
        send(reader, read)
        send(writer, write)
        thaw(old.controller.pid)
        queues, answer = (receive(connection).get("result") for connection in (reader, writer))

    # It may only pass them on, or send them away. Its own state has no held job, and would give the id 2.
    assert patch or queues is None or queues[0]["held"] >= 1
    assert answer is None or answer["results"][0]["job"] == 4
    await_log(old.controller, "is a standby again" + ". This controller no longer leads" * bool(patch))
    last = old.submit("true", "--hold")
    assert [row["id"] for row in new.json("jobs", "--all")] == list(range(1, last + 1))
    latch.open()
    assert outcome(node.ended(1)) == ("EXIT", "failed", 7, 1)
    assert node.lines("runs") == ["1"]
    assert (old.times_said("UNAVAIL"), new.times_said("UNAVAIL")) == (0, 0)
    assert "unknown" not in node.story(1)


def test_02_a_worker_takes_no_order_from_an_earlier_term():
    """On the cores, since a real primary learns of its successor before a worker can join it."""
    cores = Cores()
    host = cores.add_host()
    cores.fail_over()
    host.connect()
    cores.commits_held = True
    host.connect()
    host.down.put(Joined(cores.state.generation, cores.state.term - 1, round_follows=False))
    cores.release_commits()
    cores.start(host)
    assert host.started == []


@pytest.mark.slow
def test_03_every_client_and_daemon_follows_a_failover_and_back(cluster, site_with_standby):
    site, printed, enough = site_with_standby, [], threading.Event()
    # Far beyond the test's patience, so that nobody can find the new primary by waiting out the old one's silence.
    site.configure("inactive_heartbeat_count: 10000\n")
    cluster.start_worker()
    api = Api(start_server(cluster).url, token(cluster))
    turn_on(cluster)

    def said(*command):
        return run(cluster, *command).stdout

    def with_xce():
        return cluster.submit(RECORD_A_RUN), [row["id"] for row in cluster.json("jobs", "--all")]

    def with_lsf():
        job = said("bsub", RECORD_A_RUN).split()[1].strip("<>")
        return int(job), map(int, said("bjobs", "-a", "-noheader", "-o", "jobid").split())

    def with_slurm():
        job = said("sbatch", "--parsable", "--wrap", RECORD_A_RUN)
        return int(job), map(int, said("squeue", "-h", "-t", "all", "-o", "%i").split())

    def with_http():
        return api.submit(RECORD_A_RUN), [row["id"] for row in api.all()]

    def keep_going(submit_and_list, own):
        while not enough.is_set():
            job, listed = submit_and_list()
            own.append(job)
            assert set(own) <= set(listed)
            cluster.xce("wait", job)

    def await_a_whole_job_from_each():
        wanted = [len(own) + 2 for own in printed]
        for own, count, client in zip(printed, wanted, clients, strict=True):
            until(lambda own=own, count=count, client=client: len(own) >= count or client.done(), "more jobs")

    with ThreadPoolExecutor() as pool:
        clients = []
        for way in with_xce, with_lsf, with_slurm, with_http:
            printed.append([])
            clients.append(pool.submit(keep_going, way, printed[-1]))
        try:
            for _ in ("over", "and back"):
                await_a_whole_job_from_each()
                dead = site.kill_primary()
                await_a_whole_job_from_each()
                await_log(site.start_controller(dead), "standing by")
        finally:
            enough.set()
    for client in clients:
        client.result()

    jobs = sorted(job for own in printed for job in own)
    assert cluster.json("status")["primary"] == site.addresses[0]
    assert [row["id"] for row in cluster.json("jobs", "--all")] == jobs == list(range(1, len(jobs) + 1))
    assert sorted(map(int, cluster.lines("runs"))) == jobs
    assert not cluster.charged()


@pytest.mark.slow
def test_03_a_recovering_controller_is_unavailable_and_denies_no_job(cluster, site):
    job = cluster.submit("true", "--hold")
    api = Api(start_server(cluster).url, token(cluster))
    turn_on(cluster)
    lines = "xce jobs; xce jobs 1; xce story 1; xce cancel 1; xce hosts; bjobs; bjobs 1; bhist 1; bkill 1; squeue"
    lines += "; squeue -j 1; sacct -j 1; scontrol show job 1; scancel 1"
    commands = [(name if name == "xce" else path_of(name), *rest) for name, *rest in map(str.split, lines.split(";"))]
    commands += in_python("print(client.jobs())"), in_python("print(client.jobs(1))")
    site.kill_primary()

    with log_held(cluster), ThreadPoolExecutor() as pool:
        site.start_controller()
        refusals = [pool.submit(api.get, path, 503) for path in ("/jobs", "/jobs/1", "/hosts")]
        for program, *arguments in commands:
            command = cluster.popen(*arguments, program=program, env={"XCE_CONNECT_TIMEOUT": "100ms"})
            stdout, stderr = command.communicate(timeout=PATIENCE)
            assert (stdout, command.returncode != 0) == ("", True), (program, arguments)
            assert "No primary controller answered" in stderr
        assert all(refusal.result()["error"].startswith("Unavailable") for refusal in refusals)
        patient = cluster.popen("jobs", job, "--json")
    assert [row["state"] for row in json.loads(patient.communicate(timeout=PATIENCE)[0])] == ["HELD"]
    assert api.get("/jobs/1")["state"] == "HELD"


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_04_a_controllers_stall_costs_hundreds_of_workers_nothing(cluster, site_with_standby):
    """One worker is whole, and the rest are the stand-ins of crowd.py."""
    site, worker, latches = site_with_standby, cluster.start_worker(slots=2), [cluster.latch(), cluster.latch()]
    ending, going_on = real = [cluster.submit(f"{RECORD_A_RUN}; {latch.wait}; exit 7") for latch in latches]
    for job in real:
        cluster.await_state(job, "RUN")
    crowd = cluster.start("-m", "tests.field.crowd", CROWD, program="python", cwd=Path(__file__).parents[2])
    array = cluster.submit("true", "--array", f"1-{CROWD}")
    until(lambda: crowd.log.read_text().count("started") == CROWD, "the crowd's jobs")
    cluster.await_state(array, "RUN")
    site.configure("lost_after: 1ms\ninactive_heartbeat_count: 8\n")
    absentee = cluster.start_worker("absentee")
    first, second = (site.controllers[address] for address in site.addresses)

    def events(kind, since=0):
        lines = map(str.split, crowd.log.read_text()[since:].split("\n")[:-1])
        return [words[1:] for words in lines if words[:1] == [kind]]

    def stall():
        """Until all have given it up. Returns how long each then waited to dial again."""
        since, silences = len(crowd.log.read_text()), worker.log.read_text().count("has been silent")
        freeze(first.pid)
        until(lambda: len(dict(events("pause", since))) == CROWD, "the crowd to give up on it")
        until(lambda: worker.log.read_text().count("has been silent") > silences, "the worker to give up on it")
        return sorted(map(float, dict(reversed(events("pause", since))).values()))

    def await_everyone(controller, since=0):
        def ready():
            return {line.split()[-2] for line in controller.log.read_text()[since:].split("\n") if "READY" in line}

        until(lambda: len(ready() - {"absentee:"}) == CROWD + 1, "every host to be back")

    pauses, since = stall(), len(first.log.read_text())
    assert len(set(pauses)) > CROWD / 2 and pauses[-1] > 2 * pauses[0]
    latches[0].open()
    await_spooled_end(cluster, ending)
    thaw(first.pid)
    await_everyone(first, since)
    assert outcome(cluster.ended(ending)) == ("EXIT", "failed", 7, 1)
    assert "UNAVAIL" not in first.log.read_text()

    # Its successor has heard from nobody for as long, and counts from nought. But it does count.
    stall()
    end(absentee)
    end(first)
    await_everyone(second)
    await_log(second, "host absentee: UNAVAIL")
    assert second.log.read_text().count("UNAVAIL") == 1
    assert {outcome(row) for row in cluster.json("jobs")} == {("RUN", None, None, 1)}
    assert (len(events("started")), events("killed")) == (CROWD, [])
    latches[1].open()
    assert outcome(cluster.ended(going_on)) == ("EXIT", "failed", 7, 1)
    assert sorted(map(int, cluster.lines("runs"))) == real


@pytest.mark.parametrize("failover", [False, True])
def test_04_hosts_that_return_in_a_long_line_are_all_in_time(failover):
    """On the cores, where the line can be made to last for twice the silence limit. The last host never comes."""
    cores = Cores()
    *hosts, absentee = (cores.add_host(f"h{number}") for number in range(SILENCE * 32 + 1))
    cores.wait(1)
    for host in *hosts, absentee:
        host.disconnect()
    cores.now += 60
    if failover:
        cores.fail_over()
    for start in range(0, len(hosts), 4):
        cores.wait(0.25)
        for host in hosts[start : start + 4]:
            host.connect()
    assert not cores.facts(HostSilent)
    cores.wait(SILENCE + 3)
    assert [fact.host for fact in cores.facts(HostSilent)] == [absentee.name]


@contextmanager
def losing_the_reply(cluster, site, front, program, *arguments):
    """The command's home leads first to this test, which passes its requests on and keeps a submission's reply.

    Yields the command and that reply. Afterwards its home leads to the controllers.
    """
    (front / "relay").mkdir(parents=True)
    (front / "run").symlink_to("relay")
    shutil.copy(cluster.home / "cluster.json", front)
    with socket.socket(socket.AF_UNIX) as relay, connection_to(cluster, site.primary.pid) as far:
        with short_path(str(front / "relay" / "controller-0.sock")) as path:
            relay.bind(path)
        relay.listen()
        relay.settimeout(PATIENCE)
        command = cluster.popen(*arguments, program=program, env={"XCE_HOME": str(front)})
        with relay.accept()[0] as near:
            while not (request := receive(near))["op"].startswith("Submit"):
                send(far, request)
                send(near, receive(far))
            send(far, request)
            yield command, receive(far)
            (front / "run").unlink()
            (front / "run").symlink_to(cluster.home / "run")


@pytest.mark.slow
@pytest.mark.parametrize("failover", [False, True])
def test_05_a_submission_whose_reply_is_lost_makes_one_job(cluster, site_with_standby, tmp_path, failover):
    site = site_with_standby
    turn_on(cluster)

    def meanwhile():
        if failover:
            await_log(site.start_controller(site.kill_primary()), "standing by")

    submissions = {
        ("xce", "submit", "--", "true"): "1\n",
        (path_of("bsub"), "true"): "Job <2> is submitted to default queue <normal>.\n",
        (path_of("sbatch"), "--wrap", "true"): "Submitted batch job 3\n",
        in_python("print(client.submit(['true']))"): "4\n",
        in_python("print(client.submit_nowait(['true']).result())"): "5\n",
    }
    for job, (words, expected) in enumerate(submissions.items(), 1):
        with losing_the_reply(cluster, site, tmp_path / f"front{job}", *words) as (command, lost):
            assert f'"job": {job},' in json.dumps(lost)
            meanwhile()
        assert command.communicate(timeout=PATIENCE)[0] == expected

    # Over HTTP the key is the client's. Its retry reaches a server that never saw the first request.
    secret, request = token(cluster), {"json": {"command": ["true"]}, "headers": {"Idempotency-Key": "k"}}
    for _ in ("lost", "retried"):
        server = start_server(cluster, "--listen", "127.0.0.1:0")
        assert Api(server.url, secret).post("/jobs", 201, **request)["id"] == 6
        end(server)
        meanwhile()
    assert [row["id"] for row in cluster.json("jobs", "--all")] == [1, 2, 3, 4, 5, 6]


FORGETFUL = """
from xce.controller import core, primary
core.KEEP_ENDED_JOBS_MS, core.PURGE_EVERY_MS = 0, 10
primary.SNAPSHOT_AFTER_BYTES = 1
"""


@pytest.mark.slow
def test_06_ids_go_on_rising_when_no_job_is_left_in_the_log(machines):  # noqa: F811
    head = machines.new("head")
    (head.address,) = head.init()
    head.run_controller(patch=FORGETFUL)
    jobs = [head.submit("true") for _ in range(3)]
    head.xce("cancel", *jobs)
    saved = Path(Home(str(head.home)).state, "snapshot")

    def is_all_forgotten():
        with closing(sqlite3.connect(saved.with_name("log.db"))) as db:
            entries = [decode_entry(data, "the log") for (data,) in db.execute("SELECT data FROM entries")]
        logged = any(isinstance(fact, Submitted) for entry in entries for fact in entry.facts)
        return not logged and not snapshot.decode(saved.read_bytes(), "the snapshot").jobs

    until(is_all_forgotten, "the jobs to be purged, and the log trimmed")
    end(head.controller)
    head.run_controller()
    assert head.submit("true") == max(jobs) + 1
