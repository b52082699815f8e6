"""The type of a value that names something."""

from typing import Any

import click

from ._terminal import printable


class _Name(click.ParamType[str]):
    """An empty value is usually a shell variable that was not set, and must not pass for "none given"."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value or printable(value) != value or "\n" in value or "\t" in value:
            self.fail("it holds a control character, or is not UTF-8" if value else "it is empty", param, ctx)
        return str(value)


NAME = _Name()
