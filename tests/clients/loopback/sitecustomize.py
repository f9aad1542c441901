"""To every Python that a client's test starts, only loopback is reachable. dask, for one, probes its route out."""

import errno
import sys


def _refuse_other_hosts(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(address := arguments[1], tuple):
        host = address[0]
        if isinstance(host, str) and not (host.startswith("127.") or host in ("::1", "localhost")):
            raise OSError(errno.ENETUNREACH, f"this test allows only loopback, and not {host!r}")


sys.addaudithook(_refuse_other_hosts)
