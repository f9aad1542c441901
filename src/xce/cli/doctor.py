"""`xce doctor`. The primary examines every daemon; without one, this machine is examined alone."""

import json
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from xce.cli import diagnosis
from xce.cli.diagnosis import Diagnosis
from xce.cli.parsing import Parser
from xce.cli.terminal import print_line
from xce.client.connection import Connection
from xce.home import Home
from xce.model.address import parse_address
from xce.model.errors import XceError
from xce.model.units import now_ms
from xce.net import tls
from xce.protocol.requests import Examination

_PATIENCE = 8  # longer than the primary waits for a daemon
_CONNECT_WITHIN = 2
_SHOWN_PER_CHECK = 10


def doctor(prog: str, argv: list[str]) -> int:
    parser = Parser(
        prog,
        "Check reachability, clocks, certificates, cgroups, disks and versions. The status is 1 if any fails.",
        "xce doctor --json",
    )
    parser.add_json()
    as_json, home = parser.parse_args(argv).json, Home.find()
    try:
        with closing(Connection(home, _PATIENCE)) as connection:
            found = connection.call("Examine"), connection.call("Hosts"), connection.call("Status")["faults"]
    except XceError as error:
        findings = list(_without_a_primary(home, str(error)))
    else:
        findings = list(diagnosis.of_cluster(msgspec.convert(found[0], Examination), *found[1:]))
    if as_json:
        print(json.dumps(msgspec.to_builtins(findings), indent=2))
    else:
        for line in _lines(findings):
            print_line(line)
    return any(finding.status == "fail" for finding in findings)


def _lines(findings: list[Diagnosis]) -> Iterator[str]:
    for check in dict.fromkeys(finding.check for finding in findings):
        same = sorted((each for each in findings if each.check == check), key=lambda each: each.status != "fail")
        for finding in same[:_SHOWN_PER_CHECK]:
            yield f"{finding.status:<5} {check:<13} {finding.detail}"
            if finding.remedy:
                yield f"{'':<19} {finding.remedy}"
        if len(same) > _SHOWN_PER_CHECK:
            yield f"{'':<19} There are {len(same) - _SHOWN_PER_CHECK} more; --json has them all."


def _without_a_primary(home: Home, why: str) -> Iterator[Diagnosis]:
    yield Diagnosis("reachability", "fail", why, "The other machines can be examined only through a primary.")
    if not os.access(home.cluster_file, os.R_OK):
        return
    for address in home.cluster().controllers:
        try:
            socket.create_connection(parse_address(address), _CONNECT_WITHIN).close()
        except OSError as error:
            yield diagnosis.unreachable("controller", address, error.strerror or str(error))
        else:
            yield Diagnosis("reachability", "ok", f"The port of controller {address} is open.")
    yield from diagnosis.disk("This machine", shutil.disk_usage(home.path).free)
    for path in sorted(Path(home.tls).glob("*-*.pem")):  # for a user who may not read the folder, none
        yield from diagnosis.certificate(path.stem.replace("-", " ", 1), round(tls.expiry(path) * 1000) - now_ms(), 0)
