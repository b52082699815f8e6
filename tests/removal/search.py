"""Prints the files below FOLDER that hold TEXT, in their names or bytes: python search.py FOLDER TEXT"""

import os
import sys
import zlib
from contextlib import suppress
from pathlib import Path


def _inflated(content):
    """What follows each header of a compressed checkpoint, even one that is cut short or was deleted."""
    start = -1
    while (start := content.find(b"\x78\x01", start + 1)) >= 0:
        stream = zlib.decompressobj()
        with suppress(zlib.error):
            for offset in range(start, start + 4096, 64):
                yield stream.decompress(content[offset : offset + 64])
        yield b"\n"


def _search(data, marker):
    for parent, folders, files in os.walk(data):
        for path in (Path(parent, name) for name in folders + files):
            with suppress(FileNotFoundError):
                content = path.read_bytes() if path.is_file() else b""
                if path.parent == data / "checkpoints":
                    content += b"".join(_inflated(content))
                if marker in content or marker in os.fsencode(path.name):
                    print(path.relative_to(data))


if __name__ == "__main__":
    _search(Path(sys.argv[1]), sys.argv[2].encode())
