"""Keep a real server under steady load, and fail if its memory, descriptors, threads or children keep growing.

The server's helper processes and the long-lived client are held to the same. The model is scripted.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
import psutil
import trustme

from tests.support.servers import ServerProcess

from .load import SCRIPT
from .trends import sample, trends

ROOT = Path(__file__).parents[2]
SAMPLE_SECONDS = 1.0


class _Collector(BaseHTTPRequestHandler):
    """Takes spans, and drops them."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def _server(folder, leaky):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    with HTTPServer(("127.0.0.1", 0), _Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        flags = ["--listen", "wss://127.0.0.1:0", "--tls-cert", folder / "server.pem", "--idle-timeout", 5]
        flags += ["--metrics-port", 0, "--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}"]
        server = ServerProcess(folder, *flags, script=SCRIPT)
        create_token = [*server.command[:3], "token", "create", "--server", server.url, "--json"]
        if leaky:
            server.command[2] = f"{__package__}.leaky"
        with server:
            created = subprocess.run(create_token, capture_output=True, check=True)
            (folder / "token").write_text(json.loads(created.stdout)["token"])
            yield server
            server.stop()
        collector.shutdown()


def soak(folder, seconds, seed, *, leaky=False, report=lambda line: None):
    """Returns the samples, the counts of what the client did, and the share of a core that the server's side used."""
    with _server(folder, leaky) as server, httpx2.Client(trust_env=False) as scraper:
        secure_url, metrics_url = (re.search(url, server.log)[0] for url in (r"wss://[\d.:]+", r"http://\S+/metrics"))
        command = [sys.executable, "-m", f"{__package__}.load", folder, secure_url, str(seed)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as client:
            processes = psutil.Process(server.process.pid), psutil.Process(client.pid)
            samples, began = [], time.monotonic()
            while time.monotonic() - began < seconds:
                time.sleep(SAMPLE_SECONDS)
                assert server.process.poll() is None, "the server ended by itself"
                assert client.poll() is None, "the client ended by itself"
                samples.append(sample(*processes))
                scraper.get(metrics_url).raise_for_status()
                if len(samples) % 60 == 0:
                    memory = (f"{name} {value:.1f}" for (name, unit), value in samples[-1].items() if unit == "MiB")
                    report(f"{(time.monotonic() - began) / 60:.0f} min, MiB: {', '.join(memory)}")
            cpu = sum(sum(each.cpu_times()[:4]) for each in (processes[0], *processes[0].children()))
            done = json.loads(client.communicate()[0])
    return samples, done, cpu / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32), help="fixes the choices, not the timing")
    parser.add_argument("--leaky", action="store_true", help="plant a leak in the server, which the soak should catch")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="jl-soak-", dir="/tmp")).resolve()
    print(f"{options.minutes:g} minutes, a scripted model, seed {options.seed}, in {folder}", flush=True)
    samples, done, cpu = soak(
        folder, options.minutes * 60, options.seed, leaky=options.leaky, report=lambda line: print(line, flush=True)
    )
    print(", ".join(f"{number:,} {what}" for what, number in done.items()))
    print(f"The server and its children used {cpu:.0%} of a core. The medians of each third, after the warm-up:")
    found = trends(samples)
    errors = [line for line in (folder / "server.log").read_text().splitlines() if " ERROR " in line]
    print(*found, *errors[:50], sep="\n")
    if errors or any(trend.grows for trend in found):
        sys.exit(f"The soak failed. The store and the log are kept in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
