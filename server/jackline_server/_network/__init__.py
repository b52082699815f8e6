"""The network: sockets, TLS and WebSocket, and each connection's bytes as requests.

Other parts use only the names here, and `tcp` for addresses.
"""

from .._socket_stream import SocketStream
from .certificates import own_certificate, trusted_authorities
from .descriptors import make_room_for
from .entrances import Entrances
from .frame_writer import FrameWriter
from .gate import open_gates, serve_local, serve_stranger
from .listener import ListenError, accept_forever
from .lobby import Lobby
from .unix import unix_socket
