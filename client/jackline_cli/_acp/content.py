"""Prompts, tool output and diffs, between ACP's forms and ours. No I/O."""

import base64
import posixpath
import re
from collections.abc import Sequence

from acp import schema

ToolContent = schema.ContentToolCallContent | schema.FileEditToolCallContent | schema.TerminalToolCallContent

_DIFF = re.compile(r"--- (/dev/null|a/.*)\n\+\+\+ b/(.*)\n((?:@@ .*\n(?:[-+ \\].*\n)*)+)")


def read_prompt(blocks: Sequence[object]) -> tuple[str, list[bytes]]:
    """The text and the images. What cannot reach the model is refused, not left out."""
    words, attached, images = [], [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(f"[{block.name}]({block.uri})")
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                words.append(resource.uri)
                attached.append(f"{resource.uri}:\n{fenced(resource.text)}")
            case (
                schema.ImageContentBlock(data=data)
                | schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents(blob=data))
            ):
                images.append(base64.b64decode(data))
            case _:
                raise ValueError("a prompt can hold text, files of text and images. Send it without the rest")
    return "\n\n".join([" ".join(words), *attached]), images


def fenced(text: str) -> str:
    """Editors read Markdown, so this keeps text as it is."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence, text.removesuffix("\n"), fence])


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def verbatim(text: str) -> list[ToolContent]:
    return [schema.ContentToolCallContent(type="content", content=text_block(fenced(text)))] if text else []


def changes(diff: str, workspace: str) -> list[ToolContent]:
    """One ACP diff for each hunk. A diff that was cut short is shown as text, so that it cannot pass for whole."""
    if not (whole := _DIFF.fullmatch(diff)):
        return verbatim(diff)
    return [
        schema.FileEditToolCallContent(
            type="diff",
            path=posixpath.join(workspace, whole[2]),
            old_text=None if whole[1] == "/dev/null" else _side(hunk, "-"),
            new_text=_side(hunk, "+"),
        )
        for hunk in re.split(r"(?m)^@@ .*\n", whole[3])[1:]
    ]


def _side(hunk: str, sign: str) -> str:
    lines = re.findall(r"(.)(.*)\n(\\.*\n)?", hunk)
    return "".join(text if unended else text + "\n" for mark, text, unended in lines if mark in (" ", sign))
