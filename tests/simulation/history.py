"""What one seed did: its chance, its trace, and all that its users were told."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from random import Random

import msgspec
import trio


class Violation(Exception):
    """A promise was broken."""

    def __init__(self, promise, what):
        super().__init__(f"promise {promise}: {what}")
        self.promise = promise


@dataclass
class Operation:
    """One logical change. Its key is also in its arguments, so its effects can be counted without the receipts."""

    kind: str
    key: str
    args: list
    results: list = field(default_factory=list)  # one for each time that a user was told "done"
    unknown: bool = False  # the server's last word was that a person must look
    too_late: bool = False  # it was refused because its run had ended


def canonical(value):
    """The wire writes whole floats as integers."""
    return msgspec.json.encode(value, order="sorted").replace(b".0,", b",").replace(b".0}", b"}")


class History:
    def __init__(self, seed, echo=None, *, client_tools=False):
        self.random = Random(seed)
        self.client_tools = client_tools
        self.counts = Counter()
        self.operations = []
        self.effects = Counter()  # of the external method and the tool: the world outside the store
        # These three are by the `turn` of a client tool's call.
        self.starts = Counter()
        self.found_undone = Counter()  # how often a verification or a person said that it had done nothing
        self.keys = {}
        self.states = set()  # every value that a state had on the server
        self.reports = []  # (run id, stop reason, streamed text or None), as users saw them
        self.violation = None
        self.scope = trio.CancelScope()
        self.faults_left = self.random.choice([1, 1, 2, 2, 3, 4, 8]) + 2 * client_tools
        self._rate = self.random.choice([0.5, 1, 1, 2])
        self._digest = hashlib.sha256()
        self._echo = echo

    @property
    def digest(self):
        return self._digest.hexdigest()[:16]

    def trace(self, *event):
        line = f"{trio.current_time():11.6f} {event}"
        self._digest.update(line.encode())
        if self._echo:
            self._echo(line)

    def count(self, name, *details):
        self.counts[name] += 1
        self.trace(name, *details)

    def fault(self, chance, *kinds):
        """One of the kinds, or mostly None. Faults are finite, so every seed must come to rest."""
        if not self.operations[0].results:
            chance /= 4  # every seed starts by making a session: keep most faults for what follows
        if self.client_tools and not self.starts:
            chance /= 4  # and these seeds keep them for the tools
        if not self.faults_left or self.random.random() >= chance * self._rate:
            return None
        self.faults_left -= 1
        kind = self.random.choice(kinds)
        self.count(f"fault: {kind}")
        return kind

    def require(self, holds, promise, what):
        """Ends the seed without raising, since the code under test might catch an exception."""
        if not holds and self.violation is None:
            self.violation = Violation(promise, what)
            self.scope.cancel()
