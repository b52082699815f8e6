"""How a text file is encoded, so that it can be written back the same way."""

import codecs
from dataclasses import dataclass

from .base import ToolError

# Larger files can be read, but are neither hashed nor changed: both need the whole file.
MAX_FILE_BYTES = 8 * 1024 * 1024

# UTF-32 is ahead of UTF-16, whose mark it starts with.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


@dataclass(frozen=True, slots=True)
class Encoding:
    """Decoding and then encoding gives the same bytes, invalid ones included."""

    codec: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def detect(cls, data: bytes, name: str) -> "Encoding":
        for codec in _MARKED:
            if data.startswith(mark := codecs.encode("\ufeff", codec)):
                return cls(codec, mark)
        if b"\0" in data[:8192]:
            raise ToolError(f"{name} is a binary file, and this tool handles only text; use bash")
        # A stray byte among valid UTF-8 characters does not make a file Latin-1.
        return cls("latin-1") if not data.isascii() and data.decode(errors="ignore").isascii() else cls()

    @property
    def _errors(self) -> str:
        return "surrogateescape" if self.codec == "utf-8" else "surrogatepass"

    def decode(self, data: bytes, name: str) -> str:
        try:
            return data[len(self.mark) :].decode(self.codec, self._errors)
        except UnicodeDecodeError:
            raise ToolError(f"{name} is marked as {self.codec.upper()} but is damaged; use bash") from None

    def encode(self, text: str, name: str) -> bytes:
        try:
            return self.mark + (text.removeprefix("\ufeff") if self.mark else text).encode(self.codec, self._errors)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{name} is in {self.codec.upper()}, which cannot hold {error.object[error.start]!r}; "
                "do without that character, or convert the file with bash"
            ) from None
