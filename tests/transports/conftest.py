import socket

import pytest
import trustme

from tests.support.network import free_port, token_for
from tests.support.scratch import scratch_folder
from tests.support.servers import ServerProcess
from tests.transports.helpers import ANSWER, SCHEMES, Certificate


@pytest.fixture(scope="package")
def home():
    with scratch_folder() as path:
        yield path


@pytest.fixture(scope="package")
def certificate(home):
    return Certificate(home, trustme.CA(), "localhost", "127.0.0.1", "::1")


def _has_ipv6():
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6):
            return True
    except OSError:
        return False


@pytest.fixture(scope="package")
def remote(home, certificate):
    """One server on every transport. `urls` has the keys tcp, tls, ws and wss, and tcp6 and so on for IPv6."""
    hosts = {"": "127.0.0.1"} | ({"6": "[::1]"} if _has_ipv6() else {})
    ports = set()
    while len(ports) < len(SCHEMES) * len(hosts):
        ports.add(free_port())
    urls = {scheme + family: f"{scheme}://{hosts[family]}:{ports.pop()}" for scheme in SCHEMES for family in hosts}
    flags = [word for url in urls.values() for word in ("--listen", url)]
    flags += ["--probe", "--tls-cert", certificate.cert, "--tls-key", certificate.key]
    flags += ["--handshake-timeout", 60]  # four kits at once can keep a handshake waiting on a busy machine
    with ServerProcess(home, *flags, script=[{"text": ANSWER}]) as server:
        server.urls, server.token, server.ca = urls, token_for(server.url), certificate.ca
        yield server
