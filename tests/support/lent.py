"""A client's tool and a typed result, for tests of what shows and reads a session that has them."""

import jackline

TICKET = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


@jackline.tool
def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


def until_waiting(session):
    """For the blocking client."""
    with session.transcript() as transcript:
        return next(state for state in transcript if state["status"] == "waiting")


def claim_and_go_silent(session):
    """Takes the call on offer as a client would. Returns a function that comes back with its result."""
    claim = {"claimId": "0123456789abcdef"}
    until_waiting(session)
    assert session.call("jackline.tool-calls", "claim", claim | {"tools": ["refund"]}, change=False)
    return lambda: session.call("jackline.tool-calls", "finish", claim | {"text": "Refunded late."}, change=False)
