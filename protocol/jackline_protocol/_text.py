"""Text from outside, made fit for the wire and the store."""

# Each byte order mark, with the encoding that it announces. UTF-32 is ahead of UTF-16, whose mark it starts with.
_MARKS = {"\ufeff".encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}

# For readers: these codecs take the byte order from the mark, and leave the mark out of the text.
READING_CODECS = {mark: "utf-8-sig" if name == "utf-8" else name[:6] for mark, name in _MARKS.items()}


def clean_text(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def storable_text(text: str) -> str:
    """Returns `text` with stand-ins for lone surrogates and NUL, which the wire or a store would refuse."""
    return clean_text(text).replace("\0", "\N{SYMBOL FOR NULL}")


def byte_order_mark(start: bytes) -> tuple[bytes, str]:
    """Returns the mark that a file starts with and the encoding that it announces; without one, b"" and UTF-8."""
    return next((each for each in _MARKS.items() if start.startswith(each[0])), (b"", "utf-8"))


def saved_encoding(start: bytes) -> str:
    """Returns the codec that reads a file with these first four bytes, leaving out its mark."""
    return READING_CODECS.get(byte_order_mark(start)[0], "utf-8-sig")


def decode_saved_text(data: bytes) -> str:
    """The text of a file as editors and shells save it, with LF line ends. A `ValueError` names the cause."""
    encoding = saved_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    else:
        if "\0" in text[:2]:
            raise ValueError("it looks like UTF-16 without a byte order mark; save it as UTF-8")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    raise ValueError(f"line {line} is not valid {encoding.removesuffix('-sig').upper()}; save the file as UTF-8")
