"""`xce init --store`, and the ways of reaching etcd."""

import asyncio
import socket
import stat
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.etcd_cluster import Etcd
from tests.faults.site import await_log, end
from tests.harness import PATIENCE, free_port
from xce.store.log import Unavailable
from xce.store.settings import EtcdSettings, open_log

PASSWORD = "pass wörd"


def refusal(cluster, *options, status=1):
    """What `init` says. It must have made no cluster."""
    said = cluster.xce("init", "--controllers", f"127.0.0.1:{free_port()}", *options, status=status).stderr
    assert not (cluster.home / "cluster.json").exists()
    return said


def make_certificates(folder):
    """ca.pem, and a certificate and key each for `server` and `client`."""
    folder.mkdir()
    keys, now = (
        {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server", "client")},
        datetime.now(UTC),
    )
    for name, key in keys.items():
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (f"ca{folder.name}", name))
        validity = now - timedelta(hours=1), now + timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(
                issuer, issuer if name == "ca" else subject, key.public_key(), x509.random_serial_number(), *validity
            )
            .add_extension(x509.BasicConstraints(name == "ca", None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
        (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return folder


def tls_options(trusted, own):
    return "--store-ca", trusted / "ca.pem", "--store-cert", own / "client.pem", "--store-key", own / "client.key"


def require_passwords(etcd):
    """The user `xce` may read and write under /site/, and nothing else."""
    from aetcd import rpc

    from xce.store.etcd_client import Member

    keys = {"permType": "READWRITE", "key": b"/site/", "range_end": b"/site0"}
    steps = [("RoleGrantPermission", {"name": "xce", "perm": keys}), ("Enable", {})]
    for name in ("root", "xce"):
        steps[:0] = [
            ("UserAdd", {"name": name, "password": PASSWORD}),
            ("RoleAdd", {"name": name}),
            ("UserGrantRole", {"user": name, "role": name}),
        ]

    async def set_up():
        member = Member(etcd.endpoints[0], EtcdSettings(etcd.endpoints))
        for step, fields in steps:
            call = getattr(member.auth, "AuthEnable" if step == "Enable" else step)
            await call(getattr(rpc, f"Auth{step}Request")(**fields))
        await member.channel.close()

    asyncio.run(set_up())


def test_any_endpoint_that_answers_will_do(machines, etcd_of_three):
    first, second, _ = etcd_of_three.members
    first.kill()
    etcd_of_three.leader()
    head = machines.first_head(etcd_of_three.url)
    assert head.submit("true") == 1
    etcd_of_three.start(first)
    second.freeze()
    assert head.submit("true") == 2


def test_clusters_share_an_etcd_without_meeting(machines, cluster, etcd):
    head = machines.first_head(etcd.url)
    cluster.start_controller(*cluster.init(options=("--store", etcd.url)))
    assert (head.submit("true"), cluster.submit("true")) == (1, 1)


def test_tls_with_a_client_certificate_which_a_joining_controller_is_handed(machines, cluster, tmp_path):
    good, other = make_certificates(tmp_path / "good"), make_certificates(tmp_path / "other")
    with Etcd(tmp_path / "etcd", tls=good) as etcd:
        for wrong in (tls_options(other, good), tls_options(good, other), tls_options(good, good)[:2], ()):
            assert "certificates" in refusal(cluster, "--store", etcd.url, *wrong), wrong
        first, second = machines.first_head(etcd.url, *tls_options(good, good)), machines.another_head()
        end(first.controller)
        assert second.submit("true") == 1
        for head in (first, second):
            assert stat.S_IMODE((head.home / "state/store.json").stat().st_mode) == 0o600


def test_a_user_who_may_write_only_under_the_prefix(machines, cluster, tmp_path):
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    right.write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))  # as Notepad saves it
    wrong.write_text("another\n")
    with Etcd(tmp_path / "etcd", options=["--bcrypt-cost=4"]) as etcd:
        url, user = f"{etcd.url}/site", ("--store-user", "xce", "--store-password-file")
        assert "Leave out the user" in refusal(cluster, "--store", url, *user, right)
        require_passwords(etcd)
        assert "Give a user" in refusal(cluster, "--store", url)
        assert "Correct the user" in refusal(cluster, "--store", url, *user, wrong)
        assert "under its prefix" in refusal(cluster, "--store", etcd.url, *user, right)

        head = machines.first_head(url, *user, right)
        assert head.submit("true") == 1
        etcd.close()
        etcd.start()  # it has forgotten every token
        for _ in range(2):
            head.submit_a_large_script()
        await_log(head.controller, "saved a snapshot")
        assert not head.times_said("not compacted")
        assert PASSWORD not in head.logs()


def test_a_token_that_has_run_out_is_replaced_without_waiting_for_a_silent_member(tmp_path, monkeypatch):
    from xce.store import etcd_client

    async def scenario():
        settings = EtcdSettings(
            [*etcd.endpoints, f"127.0.0.1:{silent.getsockname()[1]}"], user="xce", password=PASSWORD
        )
        client = etcd_client.EtcdClient(settings)
        try:
            await client.range(b"/site/key")
            client._token = "forgotten.1"
            monkeypatch.setattr(etcd_client, "_RESEND_AT", (10 * PATIENCE,) * 3)
            assert not await asyncio.wait_for(client.range(b"/site/key"), PATIENCE)
        finally:
            await client.close()

    with Etcd(tmp_path / "etcd", options=["--bcrypt-cost=4"]) as etcd, socket.create_server(("127.0.0.1", 0)) as silent:
        require_passwords(etcd)
        asyncio.run(scenario())


def test_an_etcd_that_takes_only_small_requests_is_not_said_to_lack_a_quorum(tmp_path):
    async def scenario():
        log = open_log(EtcdSettings(etcd.endpoints), "cluster", "")
        try:
            with pytest.raises(Unavailable, match="--max-request-bytes"):
                await log.append(await log.campaign("here"), 1, bytes(200_000))
        finally:
            await log.close()

    with Etcd(tmp_path / "etcd", options=["--max-request-bytes=100000"]) as etcd:
        asyncio.run(scenario())


def test_an_etcd_that_is_down_or_silent_is_named(cluster, etcd):
    (member,) = etcd.members
    member.freeze()
    assert f"{member.endpoint}: no answer" in refusal(cluster, "--store", etcd.url)
    member.kill()
    assert f"{member.endpoint}: connection refused" in refusal(cluster, "--store", etcd.url)


def test_without_the_extra_init_and_the_controller_say_how_to_get_it(cluster, etcd):
    (cluster.work / "bare.py").write_text(
        "import sys\nsys.modules['aetcd'] = None\nfrom xce.cli.main import main\nmain()"
    )

    def said(*arguments):
        return cluster.xce("bare.py", *arguments, program="python", status=1).stderr

    assert "xce[etcd]" in said("init", "--controllers", f"127.0.0.1:{free_port()}", "--store", etcd.url)
    cluster.init(options=("--store", etcd.url))
    assert "xce[etcd]" in said("controller")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--store http://{here}", "write it like etcd://"),
        ("--store etcd://me:secret@{here}", "--store-password-file"),
        ("--store etcd://{here} --store-user me", "needs --store-password-file"),
        ("--store etcd://{here} --store-ca pki/ca.key", "does not hold a certificate"),
        ("--store etcd://{here} --store-ca missing", "missing"),
        (
            "--store etcd://{here} --store-ca pki/ca.pem --store-cert pki/client.pem --store-key pki/ca.key",
            "not the key",
        ),
        ("--store-ca pki/ca.pem", "needs --store too"),
    ],
)
def test_bad_options_are_explained(cluster, options, message):
    make_certificates(cluster.work / "pki")
    said = refusal(cluster, *options.format(here=f"127.0.0.1:{free_port()}").split(), status=2)
    assert message in said and "secret" not in said
