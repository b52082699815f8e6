"""The messages of ACP as an editor sees them, read without the SDK."""

import json
import subprocess


class Messages:
    def __init__(self, process):
        self.process, self.seen = process, []

    def until(self, wanted):
        for line in self.process.stdout:
            self.seen.append(message := json.loads(line))
            if wanted(message):
                return message
        raise AssertionError((self.seen[-5:], self.process.stderr.read()))

    def until_text(self, text):
        self.until(lambda _: text in self.text())

    def updates(self, *kinds):
        updates = [message["params"]["update"] for message in self.seen if message.get("method") == "session/update"]
        return [update for update in updates if update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def calls(self):
        """Each tool call as it stands now."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            earlier = {} if update["sessionUpdate"] == "tool_call" else calls[update["toolCallId"]]
            calls[update["toolCallId"]] = earlier | update
        return list(calls.values())


class Editor(Messages):
    def __init__(self, user, *flags, **capabilities):
        super().__init__(user.start("acp", *flags, stdin=subprocess.PIPE))
        self.place = {"cwd": str(user.project), "mcpServers": []}
        self.hello = self.call("initialize", protocolVersion=1, clientCapabilities=capabilities)["result"]

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def response(self):
        return self.until(lambda message: "method" not in message)

    def asked(self, method):
        return self.until(lambda message: message.get("method") == method)

    def call(self, method, **params):
        self.send(id=f"call-{len(self.seen)}", method=method, params=params)
        return self.response()

    def new(self):
        self.session = self.call("session/new", **self.place)["result"]["sessionId"]
        self.seen.clear()

    def load(self, session):
        self.session = session
        return self.call("session/load", sessionId=session, **self.place)

    def prompt(self, text, *blocks):
        params = {"sessionId": self.session, "prompt": [{"type": "text", "text": text}, *blocks]}
        self.send(id=f"prompt-{len(self.seen)}", method="session/prompt", params=params)

    def turn(self, text):
        self.prompt(text)
        return self.stop_reason()

    def stop_reason(self):
        return self.response()["result"]["stopReason"]

    def cancel(self):
        self.send(method="session/cancel", params={"sessionId": self.session})

    def quit(self):
        _, errors = self.process.communicate(timeout=60)
        assert self.process.returncode == 0 and "Traceback" not in errors, errors
