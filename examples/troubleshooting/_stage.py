"""What the reproductions share: a private server with a scripted model, and a way to run `jackline` against it."""

import sys
from contextlib import contextmanager, suppress
from unittest.mock import patch

import jackline.sync
from jackline_cli import main
from jackline_testing import ServerThread


def call(name, /, **arguments):
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


@contextmanager
def stage(script, **settings):
    print("A script plays the model.")
    with ServerThread(script, **{"approve": "all"} | settings) as server, jackline.sync.connect(server.url) as client:
        yield server, client.create_session("demo")


def show(command, server=None):
    print(f"\n$ jackline {command}", flush=True)
    arguments = ["jackline", *command.split(), *(["--server", server.url] if server else [])]
    with patch.object(sys, "argv", arguments), suppress(SystemExit):
        main()
