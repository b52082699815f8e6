from functools import partial
from io import BufferedReader

import click

from jackline_conformance._decode import frames
from jackline_protocol._text import decode_saved_text

from .._exits import Exit, Failure
from .._terminal import note


@click.command()
@click.argument("capture", type=click.File("rb"))
@click.option("--from", "sender", type=click.Choice(["client", "server"]), help="Who sent it (default: as it looks).")
@click.option("--payloads", is_flag=True, help="Show arguments, results, states and error texts too.")
@click.option("--hex", "is_hex", is_flag=True, help="The capture is hexadecimal text.")
def command(capture: BufferedReader, sender: str | None, payloads: bool, is_hex: bool) -> None:
    """Print one direction of a connection, a frame on each line: offset, length, message.

    CAPTURE is a file of raw bytes, or - for standard input. The status is 1 if a frame must be refused.

    \b
    Examples:
      jackline decode from-server.bin
      echo 00000001f6 | jackline decode --hex --payloads -
    """
    chunks = [_from_hex(capture.read())] if is_hex else iter(partial(capture.read1, 65536), b"")
    count = refused = 0
    for frame in frames(chunks, sender, payloads=payloads):
        print(f"{frame.offset:>8} {'?' if frame.length is None else frame.length:>8}  {frame.text}", flush=True)
        count += 1
        refused += frame.refused
    note(f"{count} frame{'s' * (count != 1)}, {refused} refused.")
    if refused:
        if count == 1 and not is_hex:
            note("A capture must start at a frame's first byte. If it is hexadecimal text, add --hex.")
        raise click.exceptions.Exit(Exit.ERROR)


def _from_hex(data: bytes) -> bytes:
    try:
        return bytes.fromhex("".join(decode_saved_text(data).split()))
    except ValueError:
        raise Failure("with --hex, give only pairs of hexadecimal digits, as `xxd -p` does", Exit.WRONG_USE) from None
