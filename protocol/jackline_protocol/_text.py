"""Text from outside, made fit for the wire and the store."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # ahead of UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def clean_text(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def saved_encoding(start: bytes) -> str:
    """The encoding that a file's first four bytes announce."""
    return next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8-sig")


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
