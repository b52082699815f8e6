"""The context overflows, the summary leaves out that a mail was sent, and the model sends it again."""

from _stage import call, show, stage

from jackline_server import tool


@tool
def send_invoice(customer: int) -> str:
    """Mail a customer their invoice."""
    return "Sent."


send = call("send_invoice", customer=7)
overflow = {"kind": "overflow", "message": "The prompt is too long."}

with stage([send, send | {"failures": [overflow]}, {"text": "Sent."}], tools=[send_invoice]) as (server, session):
    session.prompt("Send customer 7 their invoice").wait()
    show("trace demo", server)
    show("diagnose demo", server)
