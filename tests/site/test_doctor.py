"""`xce doctor`, and logs as JSON."""

import json

from tests.faults.site import Site, await_log, end, freeze

SICK_MACHINE = """
import shutil, time
true_ns, true_usage = time.time_ns, shutil.disk_usage
time.time_ns = lambda: true_ns() + 300 * 10**9
shutil.disk_usage = lambda path: true_usage(path)._replace(free=5 << 20)
"""


def problems(cluster, status, **settings):
    found = json.loads(cluster.xce("doctor", "--json", status=status, **settings).stdout)
    assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in found)
    return "\n".join(f"{each['status']} {each['check']}: {each['detail']}" for each in found if each["status"] != "ok")


def test_each_ailment_is_named_with_its_remedy(cluster, tmp_path):
    site = Site(cluster, controllers=2)
    spare = cluster.start("scheduler")
    gone, frozen = cluster.start_worker("gone"), cluster.start_worker("frozen")
    await_log(site.primary, "waits behind")
    said = cluster.xce("doctor").stdout
    assert "ok    reachability  6 daemons answered." in said
    assert "ok    clocks" in said

    (tmp_path / "sitecustomize.py").write_text(SICK_MACHINE)
    site.configure("certificate_lifetime: 1h\ninactive_heartbeat_count: 100")
    cluster.join_worker("sick", env={"PYTHONPATH": str(tmp_path), "XCE_NO_CGROUPS": "1"})
    site.configure("inactive_heartbeat_count: 100")
    for daemon in gone, site.controllers[site.addresses[1]]:
        end(daemon)
    cluster.await_host("gone", ["DISCONNECTED"])
    freeze(frozen.pid)
    freeze(spare.pid)
    found = problems(cluster, 1)
    for expected in (
        f"fail reachability: Controller {site.addresses[1]} does not answer",
        "fail reachability: Worker frozen does not answer: no answer within 3s",
        "fail reachability: Scheduler ",
        "fail reachability: Host gone is DISCONNECTED",
        "warn clocks: The clock of worker sick is 5m ahead of the primary's",
        "warn certificates: The certificate of worker sick expires in 5",
        "warn cgroups: Worker sick tracks jobs by their process tree",
        "fail disk: Worker sick has 5M free",
    ):
        assert expected in found
    assert "is the primary" in cluster.xce("host", "revoke", site.addresses[0], status=1).stderr
    assert "no controller at" in cluster.xce("host", "revoke", "elsewhere:1", status=2).stderr
    cluster.xce("host", "revoke", site.addresses[1])
    assert "Controller" not in problems(cluster, 1)

    site.kill_primary()
    found = problems(cluster, 1, env=cluster.machine("sick") | {"XCE_CONNECT_TIMEOUT": "1s"})
    assert f"Controller {site.addresses[0]} does not answer: Connection refused" in found
    assert "There is no cluster" in problems(cluster, 1, env=cluster.machine("none"))


def test_logs_come_as_json_on_request(cluster):
    (address,) = cluster.init()
    controller = cluster.start("controller", "--listen", address, "--log-format", "json")
    worker = cluster.start_worker("w1", "--log-format", "json")
    logs = {"controller": controller.log, "worker": worker.log, "keeper": cluster.home / "workers/w1/keeper.log"}
    for role, path in logs.items():
        records = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
        assert {(record["role"], *record) for record in records} == {(role, "time", "level", "role", "pid", "message")}
