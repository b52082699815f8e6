"""The session protocol, version 8, with no I/O: bytes in, messages out, and the other way."""

from ._cbor import decode_cbor, encode_cbor
from ._codec import ClientMessageDecoder, ServerMessageDecoder, encode_client_message, encode_server_message
from ._errors import ProtocolValidationError
from ._frames import FrameDecoder
from ._replica import Replica

__all__ = [
    "ClientMessageDecoder",
    "FrameDecoder",
    "ProtocolValidationError",
    "Replica",
    "ServerMessageDecoder",
    "decode_cbor",
    "encode_cbor",
    "encode_client_message",
    "encode_server_message",
]
