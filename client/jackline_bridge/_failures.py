"""What a page is told when the client fails."""

import logging

import jackline

from ._mapping.requests import Refusal

log = logging.getLogger("jackline")

_STATUS_BY_CODE = {
    "service_invalid_value": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "session_not_found": 404,
    "run_not_found": 404,
    "key_conflict": 409,
    "session_busy": 409,
    "run_summarised": 409,
    "limit_exceeded": 429,
}


def refusal_for(error: Refusal | jackline.JacklineError) -> Refusal:
    match error:
        case Refusal():
            return error
        case jackline.ServerError():
            return Refusal(_STATUS_BY_CODE.get(error.code, 503), error.code, error.message)
        case jackline.Unauthorized():
            return Refusal(401, "unauthorized", "the token is wrong, expired or revoked")
        case jackline.SessionRemoved():
            return Refusal(404, "session_not_found", "the chat's session was removed")
        case jackline.OutcomeUnknown():
            return Refusal(503, "outcome_unknown", "the request may have taken effect. It is safe to send it again")
    log.warning("the server cannot be used: %s", error)  # a page is not told the server's address
    return Refusal(503, "server_unavailable", "the Jackline server cannot be reached. It is safe to try again")
