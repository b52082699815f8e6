"""What an MCP tool answered, as the text and the images of a result."""

import base64
import json
from functools import partial

import mcp_types as types

from jackline_journal.entries import Image
from jackline_protocol._mcp import block_text

from ..tools.base import ToolOutcome
from ..tools.images import UnusableImage, prepare
from ..tools.pools import Share

_MAX_IMAGES = 8
_MAX_IMAGE_DATA = 10 * 2**20  # of base64 in one result, whose entry must fit a frame


async def outcome_of(result: types.CallToolResult, threads: Share) -> ToolOutcome:
    """Each image leaves a line in the text, which describes the image or says why it is left out."""
    parts: list[str] = []
    images: list[Image] = []
    offered = 0
    for block in result.content:
        if (data := _image_data(block)) is None:
            parts.append(block_text(block, "text and images are"))
        elif (offered := offered + 1) > _MAX_IMAGES:
            parts.append(f"[an image is left out: a result may have {_MAX_IMAGES}]")
        else:
            parts.append(await threads.on_thread(partial(_add_image, images, data)))
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return ToolOutcome("\n".join(parts) or "(no output)", is_error=result.is_error, images=images)


def _image_data(block: types.ContentBlock) -> str | None:
    match block:
        case types.ImageContent():
            return block.data
        case types.EmbeddedResource(resource=types.BlobResourceContents(mime_type=str(kind)) as resource):
            return resource.blob if kind.startswith("image/") else None
    return None


def _add_image(images: list[Image], data: str) -> str:
    """Returns the image's line of text. Its type comes from its bytes, since vendors refuse a wrong label."""
    try:
        image, description = prepare(base64.b64decode(data))
    except ValueError:
        return "[an image is left out: its data is not base64]"
    except UnusableImage as problem:
        return f"[an image is left out: it {problem}]"
    if sum(len(each.data) for each in (*images, image)) > _MAX_IMAGE_DATA:
        return f"[an image is left out: a result's images may take {_MAX_IMAGE_DATA >> 20} MiB together]"
    images.append(image)
    return f"[{description}]"
