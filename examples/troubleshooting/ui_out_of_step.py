"""A watcher's link is down while a run happens. Its copy is marked stale, and catches up when the link is back."""

from _stage import stage

import jackline.sync
from jackline_testing import BlockingRelay

with (
    stage([{"text": "Hello"}]) as (server, session),
    BlockingRelay(server.url) as relay,
    jackline.sync.connect(relay.url) as watcher,
):
    watched = watcher.session("demo")
    with watched.transcript() as view:
        relay.down()
        next(state for state in watched.connection if view.stale)
        session.prompt("Say hello").wait()
        newest = session.history().entries[-1]["id"]
        print(f"Link down: stale is {view.stale}; the view has entry {view.value['lastEntry']} of {newest}.")
        relay.up()
        next(state for state in view if state["lastEntry"] == newest)
        print(f"Link up: stale is {view.stale}; the view has entry {view.value['lastEntry']} of {newest}.")
    print("Evidence:", *(fact.kind for fact in watcher.evidence))
