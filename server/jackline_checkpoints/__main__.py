"""Reads one job a line, as JSON, and answers each with a line. It ends when its input closes."""

import json
import signal
import sqlite3
import sys
import time

from ._errors import Refused
from ._jobs import Jobs
from ._scan import Limits
from ._store import Store


def _main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    store: Store | None = None  # stays open, since the next job is likely to be for the same workspace
    for line in sys.stdin:
        job = json.loads(line)
        signal.alarm(job["seconds"])  # the kernel ends this process, whether or not the server still lives
        if store is None or store.path != job["store"]:
            if store is not None:
                store.close()
            store = Store(job["store"], over_network=job["overNetwork"])
        began = time.process_time()
        try:
            with store.locked():
                jobs = Jobs(store, job["root"], job["session"], Limits(**job["limits"]))
                answer = {"result": getattr(jobs, job["name"])(**job["arguments"])}
        except Refused as refusal:
            answer = {"code": refusal.code, "reason": str(refusal), "seconds": time.process_time() - began}
        except OSError as error:
            answer = {"code": "failed", "reason": error.strerror or type(error).__name__}
        except sqlite3.Error as error:
            answer = {"code": "failed", "reason": f"the store of checkpoints cannot be used: {error}"}
        signal.alarm(0)
        print(json.dumps(answer), flush=True)
    if store is not None:
        store.close()


_main()
