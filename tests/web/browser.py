"""The system's Chromium, and a TCP relay that breaks its links."""

import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# An emulated GPU, and the pages behind each window's address bar, would cost more than our pages do.
# The list of features replaces Playwright's, so it repeats those that matter here.
_FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,"
    "AimEnabled,HttpsUpgrades,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        with playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS) as browser:
            yield browser


class _Link(socketserver.BaseRequestHandler):
    loses_requests = loses_replies = False

    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as self.upstream:
            self.server.links.append(self)
            if self.server.is_up:
                replies = threading.Thread(target=self._pump, args=(self.upstream, self.request, "loses_replies"))
                replies.start()
                self._pump(self.request, self.upstream, "loses_requests")
                replies.join()

    def _pump(self, source, sink, fault):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(65536):
                self.server.flowing.wait()
                if not getattr(self, fault):
                    sink.sendall(chunk)
        self.cut()

    def cut(self):
        for end in self.request, self.upstream:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class TcpRelay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Link)
        self.target, self.links, self.is_up = target, [], True
        self.flowing = threading.Event()
        self.flowing.set()
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.down()
        self.server_close()

    @contextmanager
    def frozen(self):
        """Like a server that is suspended: all bytes wait, and then arrive together."""
        self.flowing.clear()
        try:
            yield
        finally:
            self.flowing.set()

    def lose(self, what):
        """The open links drop all "requests" or all "replies". New links work."""
        for link in self.links:
            setattr(link, f"loses_{what}", True)

    def down(self):
        self.is_up = False
        while self.links:
            self.links.pop().cut()

    def up(self):
        self.is_up = True
