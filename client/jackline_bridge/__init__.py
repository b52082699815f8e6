"""An ASGI app through which chat UIs made for the AI SDK or for AG-UI use a Jackline server.

app = jackline_bridge.create_app("unix:///run/jackline.sock", origins=["https://chat.example.com"])
"""

from ._app import create_app

__all__ = ["create_app"]
