"""What the console asks of the server that served it. No other client may rely on it, and the catalogue omits it."""

from .formatters import Formatters
from .service import Console

__all__ = ["Console", "Formatters"]
