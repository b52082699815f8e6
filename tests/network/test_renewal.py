"""A server takes up a renewed certificate. Each certificate here has its own authority, which tells them apart."""

import shutil
import subprocess

import pytest
import trio

from jackline_protocol._services import MANAGEMENT
from tests.network.links import open_link
from tests.support.network import make_certificate, make_token
from tests.support.servers import ServerProcess, running_server

FILES = ("cert.pem", "key.pem")


def issue(folder):
    folder.mkdir()
    make_certificate(folder)
    return folder


def point(link, target):
    draft = link.with_name("draft")
    draft.symlink_to(target)
    draft.replace(link)


def write_in_place(issued, live):
    for name in FILES:
        shutil.copyfile(issued / name, live / name)


def rename_over(issued, live):
    for name in FILES:
        (issued / name).replace(live / name)


def link_each_file(issued, live):
    """As certbot does."""
    for name in FILES:
        point(live / name, issued / name)


def link_the_folder(issued, live):
    """As Kubernetes does. The two files' own symlinks never change."""
    point(live / "..data", issued)
    for name in FILES:
        if not (live / name).is_symlink():
            (live / name).symlink_to(f"..data/{name}")


@pytest.fixture
def live(folder):
    (folder / "live").mkdir()
    return folder / "live"


def serving(live, scheme="tls"):
    files = {"tls_cert": str(live / "cert.pem"), "tls_key": str(live / "key.pem")}
    return running_server(live.parent, listen=[f"{scheme}://127.0.0.1:0"], **files)


async def shows(server, issued):
    try:
        async with open_link(server.urls[1], await make_token(server.url), ca=issued / "ca.pem"):
            return True
    except trio.BrokenResourceError as error:
        assert "CERTIFICATE_VERIFY_FAILED" in str(error.__cause__)
        return False


@pytest.mark.parametrize("scheme", ["tls", "wss"])
@pytest.mark.parametrize("install", [write_in_place, rename_over, link_each_file, link_the_folder])
async def test_the_next_connection_gets_the_new_certificate_and_an_open_one_stays(folder, live, install, scheme):
    install(old := issue(folder / "old"), live)
    async with serving(live, scheme) as server:
        async with open_link(server.urls[1], await make_token(server.url), ca=old / "ca.pem") as wire:
            install(new := issue(folder / "new"), live)
            assert await shows(server, new) and not await shows(server, old)
            assert (await wire.call(MANAGEMENT, "create", {"id": "s"}))["sessionId"] == "s"


def test_a_certificate_without_its_key_is_refused_with_the_cause(folder):
    flags = ("--listen", "tls://127.0.0.1:0", "--tls-cert", issue(folder / "pair") / "cert.pem")
    refused = subprocess.run(ServerProcess(folder, *flags).command, capture_output=True, text=True, timeout=90)
    assert refused.returncode and "without --tls-key the certificate's file must hold the key" in refused.stderr


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda new, live: shutil.copy(new / "cert.pem", live), "the key is not that certificate's"),
        (lambda new, live: (live / "cert.pem").write_bytes((new / "cert.pem").read_bytes()[:300]), "must be in PEM"),
        (lambda new, live: (live / "key.pem").write_bytes(b""), "must be in PEM"),
        (lambda new, live: (live / "key.pem").unlink(), "No such file"),
    ],
    ids=["mismatched", "half written", "empty", "missing"],
)
async def test_an_unusable_pair_keeps_the_old_one_until_it_is_mended(folder, live, caplog, spoil, why):
    write_in_place(old := issue(folder / "old"), live)
    async with serving(live) as server:
        spoil(new := issue(folder / "new"), live)
        assert await shows(server, old) and await shows(server, old)
        [complaint] = [message for message in caplog.messages if "stays in use" in message]
        assert why in complaint
        write_in_place(new, live)
        assert await shows(server, new)
