"""One run fails at the provider, and a client cancels the next."""

from _stage import show, stage

from jackline.events import Text

overloaded = {"kind": "transient", "message": "The model server failed (HTTP 529).", "retryAfter": 0}

with stage([{"text": "Hello", "failures": [overloaded] * 2}], max_retries=1) as (server, session):
    session.prompt("Say hello").wait()
    show("trace demo", server)
    show("diagnose demo", server)

with stage([{"text": "A slow answer", "delay": 60}]) as (server, session):
    run = session.prompt("Take your time")
    next(event for event in run.events() if isinstance(event, Text))
    run.abort()
    run.wait()
    show("diagnose demo", server)
