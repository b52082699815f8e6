from pathlib import Path

from .describe import describe


def promises(text):
    lines = [line.partition(": ") for line in text.splitlines() if line and not line.startswith("#")]
    return {f"{thing} {part}".strip() for thing, _, parts in lines for part in ["", *parts.split()]}


def test_the_public_surface_is_the_listed_one():
    listed, actual = Path(__file__).with_name("surface.txt").read_text(), describe()
    removed, added = sorted(promises(listed) - promises(actual)), sorted(promises(actual) - promises(listed))
    assert not removed, f"Removing these breaks a promise to users, so keep them working: {removed}"
    assert not added, f"These would be public for ever. Make them private, or list them in surface.txt: {added}"
    assert actual == listed, "The order has changed. For positional parameters, that breaks a promise to users."
