"""The table of subcommands. Each is imported only when it is run."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from ._exits import Exit, Failure, no_such, reworded

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_GROUPS = {
    "Work with an agent": {
        "chat": "Talk to a session in the terminal.",
        "ask": "Send a prompt and stream the answer.",
        "answer": "Approve, deny or reply, for a run that waits.",
        "abort": "Stop a session's run.",
        "diff": "Print what a run changed, as a patch.",
        "undo": "Take back what a run changed.",
        "demo": "Watch a prompt survive a cut link. Needs no key.",
    },
    "Manage sessions": {
        "sessions": "List a server's sessions.",
        "rename": "Set the name that lists show for a session.",
        "fork": "Copy a session, to go on in another way.",
        "export": "Write a session as JSON Lines or as a web page.",
        "import": "Make a session from an export or from Pi's session file.",
        "remove": "Remove sessions for good.",
        "prune": "Remove the sessions that have not been used for a time.",
    },
    "Find out what happened": {
        "trace": "Show what an agent did, step by step, and what it cost.",
        "diagnose": "Suggest why a run went wrong.",
        "context": "Show what the model saw at a turn or a compaction.",
        "replay": "Play a recorded run again, with one layer changed.",
        "eval": "Run tasks against a model, and grade what it did.",
    },
    "Run a server": {
        "serve": "Run a server.",
        "stop": "Stop the background server.",
        "token": "Create, list and revoke tokens for remote access.",
        "doctor": "Check each layer, and name the first that fails.",
        "backup": "Copy the store, even while a server uses it.",
        "migrate": "Move a SQLite store into PostgreSQL.",
    },
    "Connect other programs": {
        "acp": "Let an editor drive sessions, through the Agent Client Protocol.",
        "bridge": "Serve chat UIs that speak the AI SDK's protocol or AG-UI.",
        "conformance": "Test any server or client of the protocol.",
        "decode": "Print a captured byte stream, frame by frame.",
    },
}
_COMMANDS = {name: job for group in _GROUPS.values() for name, job in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if not ctx.resilient_parsing and not cmd_name.startswith("-"):
                raise no_such("command", cmd_name, _COMMANDS, ctx)
            return None
        command: click.Command = importlib.import_module(f"{__package__}._commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, group in _GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), job) for name, job in group.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """From the table: click would import every command for its line of help."""
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=job) for name, job in _COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _documented_statuses(ctx):  # --help and --version print here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _documented_statuses(ctx):
            try:
                return super().invoke(ctx)
            except click.NoSuchOption as error:
                raise reworded(error) from None
            finally:  # most commands end by raising their exit status
                sys.stdout.flush()


@contextmanager
def _documented_statuses(ctx: click.Context) -> Iterator[None]:
    """Click would turn Ctrl-C and a closed pipe into status 1, which here means that a run failed."""
    try:
        yield
    except (KeyboardInterrupt, click.Abort):
        ctx.exit(Exit.ABORTED)
    except BaseExceptionGroup as group:
        if group.subgroup(KeyboardInterrupt) is None:
            raise
        ctx.exit(Exit.ABORTED)
    except BrokenPipeError:
        ctx.exit(Exit.CLOSED_PIPE)
    except OSError as error:
        from jackline_protocol._advice import explain_file_error

        raise Failure(explain_file_error(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="jackline", message="jackline %(version)s")
def _jackline() -> None:
    """Keep AI agent sessions alive on a server, and talk to them.

    \b
    Examples:
      jackline demo
      jackline ask "Fix the failing test"
    """
    if not gc.isenabled():  # by `main`, until the subcommand is imported
        gc.freeze()
        # By default, the collector keeps scanning the objects of calls in flight. The older generations' thresholds
        # multiply the first, so at their defaults a closed session's memory would wait hours for a full collection.
        gc.set_threshold(20_000, 0, 0)
        gc.enable()


def _discard_unwritable_output() -> None:
    """Or the interpreter would try the failed write again as it exits, and exit with status 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fill_closed_streams() -> None:
    """A closed one would make `print` fail, and its descriptor would go to the next socket."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def main() -> None:
    if sys.platform == "win32":
        sys.exit("The jackline command needs Linux or macOS. On Windows, run it in WSL, or use the Python client.")
    gc.disable()  # imports make many objects and little garbage: searching them slows the start and the exit
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model writes characters that the locale may lack
    try:
        _jackline(prog_name="jackline", color=False if os.environ.get("NO_COLOR") else None)
    except BrokenPipeError:  # from click's printing of an error
        sys.exit(Exit.CLOSED_PIPE)
    finally:
        _discard_unwritable_output()
