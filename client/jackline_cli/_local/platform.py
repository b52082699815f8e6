"""What Linux and macOS do differently."""

import socket
import struct
import sys

_LOCAL_PEERPID = 2  # macOS, at level 0; the socket module has no name for it


def peer_pid(connected: socket.socket) -> int:
    """The process at the other end of a Unix socket, or 0 if the kernel cannot say."""
    if sys.platform == "linux":
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        return int(struct.unpack("3i", credentials)[0])
    else:
        return connected.getsockopt(0, _LOCAL_PEERPID) if sys.platform == "darwin" else 0
