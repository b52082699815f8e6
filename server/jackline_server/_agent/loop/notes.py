"""The AGENTS.md files that apply to a workspace: one in each folder from the repository's root down to it."""

import itertools
import os
from pathlib import Path

from jackline_protocol._text import decode_saved_text

from ..tools.descriptors import open_regular
from ..tools.workspace import Workspace

_NAME = "AGENTS.md"
_MAX_NOTES = 32_000  # characters, of all the files together


def project_notes(place: Workspace) -> list[str]:
    """Returns each file's text under a label, outermost first.

    The nearest file is the most specific, so it has the first claim on the room, and the outermost is cut first.
    """
    workspace = place.root
    folders = list(itertools.takewhile(place.can_see, _folders_up_to_root(workspace)))
    notes: dict[Path, str] = {}
    seen: set[Path] = set()
    room = _MAX_NOTES
    for folder in folders:
        real = Path(os.path.realpath(folder / _NAME))
        visible = place.can_see(real)
        # A link out of sight is reported whether or not its target exists, since that must not be told.
        if real in seen or not (os.path.isfile(real) if visible else os.path.lexists(folder / _NAME)):
            continue
        seen.add(real)
        if visible and real.is_relative_to(folders[-1]):
            text = _excerpt(real, room, can_page=real.is_relative_to(workspace))
        else:
            bound = "workspace" if folder == workspace else "repository"
            text = f"(not read: it is a link that leads out of the {bound})"
        if text:
            notes[folder] = text
            room = max(0, room - len(text))
    if list(notes) == [workspace]:
        return [f"The workspace's {_NAME}:\n{notes[workspace]}"]
    return [f"{folder / _NAME}:\n{text}" for folder, text in reversed(notes.items())]


def _folders_up_to_root(workspace: Path) -> list[Path]:
    """Returns the workspace and its parents up to the repository's root, if any. `.git` may be a file."""
    folders = [workspace, *workspace.parents]
    root = next((index for index, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return folders[: root + 1]


def _excerpt(path: Path, room: int, *, can_page: bool) -> str:
    """`can_page` says whether the `read` tool reaches the file, which it does only inside the workspace."""
    try:
        with open_regular(path) as file:
            data = file.read(32 * _MAX_NOTES + 1)
        if len(data) > 32 * _MAX_NOTES:
            return f"(too long to show here{': page it with read' * can_page})"
        text = decode_saved_text(data).strip()
    except (OSError, ValueError) as error:
        return f"(not read: {getattr(error, 'strerror', error)})"
    if len(text) <= room:
        return text
    advice = "page the rest with read" if can_page else "there is no room for the rest"
    return f"{text[:room]}\n(cut here: {advice})".lstrip()
