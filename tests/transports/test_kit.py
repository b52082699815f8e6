import ssl
from dataclasses import replace

import trio

from jackline_conformance._server import _ALL
from jackline_conformance._server._runner import run_cases
from jackline_conformance._server._target import ServerUnderTest
from jackline_conformance._server._tools import NEEDS_SCRIPT
from tests.transports.helpers import SCHEMES

CANNOT_APPLY = {"needs --spawn", "not a Unix socket", "this transport cannot be closed in one direction", NEEDS_SCRIPT}


async def test_the_server_kit_passes_over_every_transport(remote):
    cases = [replace(case, deliveries=case.deliveries[:1]) for case in _ALL]
    tls, results = ssl.create_default_context(cafile=remote.ca), {scheme: [] for scheme in SCHEMES}
    async with trio.open_nursery() as nursery:
        for scheme in SCHEMES:
            target = ServerUnderTest(remote.urls[scheme], 90, remote.token, tls)
            nursery.start_soon(run_cases, target, None, cases, results[scheme].append)
    failures = [(scheme, r.case.id, r.message) for scheme in SCHEMES for r in results[scheme] if r.status == "failed"]
    assert not failures, "\n".join(map(str, failures))
    for found in results.values():
        assert len(found) == len(cases)
        assert {result.message for result in found if result.status == "skipped"} <= CANNOT_APPLY
