"""The system's Firefox, driven through WebDriver BiDi. Playwright can drive only a Firefox of its own."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
ENTER = "\ue007"

_FIND = """async (selector, text) => {
  for (const deadline = Date.now() + 30000; Date.now() < deadline; await new Promise((wake) => setTimeout(wake, 30))) {
    const found = [...document.querySelectorAll(selector)]
      .find((each) => each.checkVisibility() && each.textContent.includes(text));
    found?.scrollIntoView({ block: "nearest" });
    if (found) return found;
  }
  throw new Error(`no ${selector} with "${text}" in: ${document.body.innerText}`);
}"""


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self.errors = []  # those that a page did not catch
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._context, wait="complete")

    def find(self, selector, text=""):
        """Waits for a visible element that holds the text."""
        arguments = [{"type": "string", "value": value} for value in (selector, text)]
        target = {"context": self._context}
        done = self._send(
            "script.callFunction", functionDeclaration=_FIND, arguments=arguments, target=target, awaitPromise=True
        )
        assert done["type"] == "success", done["exceptionDetails"]["text"]
        return {"sharedId": done["result"]["sharedId"]}

    def click(self, selector, text=""):
        origin = {"type": "element", "element": self.find(selector, text)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, text):
        self._act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def _act(self, device, actions):
        self._send(
            "input.performActions", context=self._context, actions=[{"type": device, "id": device, "actions": actions}]
        )

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60)))["type"] == "event":
            if message["params"]["type"] == "javascript" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message["message"]
        return message["result"]


@contextmanager
def firefox(profile):
    # Without a screen, Firefox reports no mouse. 6 stands for a fine pointer that can hover.
    (profile / "user.js").write_text('user_pref("ui.primaryPointerCapabilities", 6);\n')
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    environment = os.environ | {"HOME": str(profile)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            address = next(
                found[1] for line in process.stderr if (found := re.search(r"BiDi listening on (\S+)", line))
            )
            with connect(f"{address}/session", proxy=None, open_timeout=60) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
