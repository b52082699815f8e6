"""The manual's nginx configuration, in a real nginx."""

import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import time
from pathlib import Path

import httpx2
import pytest
import trio
from playwright.sync_api import expect

import jackline
from tests.support.network import free_port, token_for
from tests.support.servers import ServerProcess
from tests.transports.helpers import ANSWER, becomes, try_to_connect
from tests.web.browser import CHROMIUM, chromium
from tests.web.console import press, say

MANUAL = (Path(__file__).parents[2] / "docs/security.md").read_text().split("## Behind a proxy")[1]
NGINX = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
IDLE_SECONDS = 2

pytestmark = pytest.mark.skipif(NGINX is None, reason="nginx is not installed")


def from_the_manual(pattern, changes):
    text = re.search(pattern, MANUAL, re.DOTALL)[1]
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


@pytest.fixture(scope="module")
def proxied(home, certificate):
    folder, inner = home / "proxied", free_port()
    folder.mkdir()
    while (outer := free_port()) == inner:
        pass
    site = from_the_manual(
        r"```nginx\n(.*?)```",
        {
            "8765": inner,
            "listen 443": f"listen 127.0.0.1:{outer}",
            "60s": f"{IDLE_SECONDS}s",
            "/etc/ssl/example.com.pem": certificate.cert,
            "/etc/ssl/private/example.com.key": certificate.key,
        },
    )
    spill = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log access.log; {spill} {site} }}"
    )
    flags = from_the_manual(r"jackline serve (.*?)\n", {"8765": inner, "example.com": f"localhost:{outer}"})
    with ServerProcess(folder, *shlex.split(flags), script=[{"text": ANSWER}]) as server:
        nginx = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        try:
            while not _listens(outer):
                assert nginx.poll() is None
                time.sleep(0.01)
            server.public, server.access_log = f"wss://localhost:{outer}/agents/", folder / "access.log"
            server.way_in = {"token": token_for(server.url), "ca": certificate.ca}
            yield server
        finally:
            nginx.kill()
            nginx.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def closings(client):
    return [fact for fact in client.evidence if fact.kind == "closed"]


async def test_heartbeats_outlast_the_idle_timeout_that_cuts_a_quiet_client(proxied):
    async with jackline.connect(proxied.public, heartbeat=IDLE_SECONDS * 0.4, **proxied.way_in) as lively:
        session = await lively.create_session()
        await session.transcript()
        # It connects last, so without heartbeats the other links would be cut first.
        async with jackline.connect(proxied.public, heartbeat=60, **proxied.way_in) as quiet:
            with trio.fail_after(IDLE_SECONDS + 10):
                await becomes(quiet.connection, "reconnecting")
        assert (await (await session.prompt("Hello")).wait()).text == ANSWER
        assert closings(lively) == []
    assert proxied.way_in["token"] not in proxied.access_log.read_text() + proxied.log


async def test_a_client_waits_out_the_proxys_502_during_a_restart(proxied):
    async with jackline.connect(proxied.public, **proxied.way_in) as client:
        session = await client.create_session()
        proxied.kill()
        async for state in client.connection:
            if "HTTP 502" in (state.reason or ""):
                break
        proxied.start()
        assert (await (await session.prompt("Hello")).wait()).text == ANSWER


async def test_a_missing_slash_is_reported_as_the_redirect_that_it_is(proxied):
    with pytest.raises(jackline.ConnectError, match="HTTP 301"):
        await try_to_connect(proxied.public.rstrip("/"), **proxied.way_in)


def test_pages_are_served_under_the_prefix(proxied, certificate):
    trust, base = ssl.create_default_context(cafile=certificate.ca), proxied.public.replace("wss", "https", 1)
    with httpx2.Client(verify=trust, base_url=base, trust_env=False) as browser:
        assert browser.get("readyz").status_code == 200
        assert browser.get("").headers["content-type"].startswith("text/html")


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_the_console_chats_over_wss_under_the_prefix_and_through_a_restart(proxied):
    with chromium() as browser:
        page, sockets = browser.new_page(ignore_https_errors=True), set()  # the test's own authority signed it
        page.on("websocket", lambda opened: sockets.add(opened.url))
        page.goto(f"{proxied.public.replace('wss', 'https', 1)}#token={proxied.way_in['token']}")
        press(page, "New session")
        say(page, "Hello")
        expect(page.locator(".assistant p")).to_have_text(ANSWER, timeout=20_000)
        proxied.kill()
        expect(page.locator("main .banner")).to_contain_text("Connection lost", timeout=20_000)
        proxied.start()
        expect(page.locator("main .banner")).to_be_empty(timeout=20_000)
        say(page, "Again")
        expect(page.locator(".user")).to_have_text(["Hello", "Again"], timeout=20_000)
    assert sockets == {proxied.public}
    assert proxied.way_in["token"] not in proxied.access_log.read_text()
