"""A client sends JSON where a frame belongs, and the server's reply says why it was refused."""

import socket
from pathlib import Path
from tempfile import TemporaryDirectory

from _stage import show, stage

with stage(None) as (server, _), TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as link:
    sent = b'{"type": "hello"}\n'
    link.settimeout(30)
    link.connect(server.url.removeprefix("unix://"))
    link.sendall(sent)
    Path(folder, "sent.bin").write_bytes(sent)
    Path(folder, "received.bin").write_bytes(b"".join(iter(lambda: link.recv(4096), b"")))
    show(f"decode --from client {folder}/sent.bin")
    show(f"decode --from server --payloads {folder}/received.bin")
