"""Request ids that ask for a receipt."""

import re
from typing import NamedTuple

from ._errors import ProtocolValidationError

PREFIX = "once:"
MAX_ID_LENGTH = 256
_FORM = re.compile(r"once:([ -9;-~]+):([ -~]+)\Z")


class Attempt(NamedTuple):
    """One sending (`attempt`) of one logical operation (`key`)."""

    attempt: str
    key: str


def receipt_id(attempt: str, key: str) -> str:
    return f"{PREFIX}{attempt}:{key}"


def parse_receipt_id(request_id: str) -> Attempt:
    match = _FORM.match(request_id) if len(request_id) <= MAX_ID_LENGTH else None
    if match is None:
        raise ProtocolValidationError(
            "schema", f"a receipt's id is once:<attempt>:<key>, in at most {MAX_ID_LENGTH} printable ASCII characters"
        )
    return Attempt(*match.groups())
