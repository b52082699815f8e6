"""Which part of the context a summary is to replace. No I/O."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from ..models.base import AssistantMessage, ToolMessage
from ..state.context import Context, Item

Trigger = Literal["threshold", "manual", "overflow"]

# Shares of the window.
_RECENT = 0.25
_LARGEST_CALL = 0.45
_WORTH_IT = 0.1

_UNKNOWN_WINDOW = 128_000
_SMALL_WINDOW = 8000  # an overflow shows that the window is not what we thought


class Compact(Struct, frozen=True):
    """Summarise the context's first `count` items, for a model that holds `window` tokens."""

    trigger: Trigger
    count: int
    window: int


def plan_compaction(
    context: Context, window: int | None, trigger: Trigger, *, spare_unseen: bool = True
) -> Compact | None:
    """None if there is nothing to summarise, or at the threshold too little to be worth a model call."""
    window, held = window or _UNKNOWN_WINDOW, sum(item.tokens for item in context.items)
    # The estimate can be far below the provider's count, so what is kept is also a share of what is there.
    recent = _RECENT * min(_SMALL_WINDOW if trigger == "overflow" else window, window, held)
    count = _cut_point(context.items, recent, call_room=_LARGEST_CALL * window * spare_unseen)
    freed = sum(item.tokens for item in context.items[:count])
    is_worth_it = trigger != "threshold" or freed >= _WORTH_IT * min(
        window, context.estimate("", context.items[count:])
    )
    return Compact(trigger, count, window) if count and is_worth_it else None


def _cut_point(items: Sequence[Item], recent_tokens: float, call_room: float) -> int:
    """The index of the first message to keep. It never parts a call from its result.

    What the model has yet to see is kept, unless the call that a result answers takes over `call_room` tokens itself.
    """
    cut, total, unseen = len(items), 0, True
    for index in reversed(range(len(items))):
        item = items[index]
        total += item.tokens
        # Only the latest run's: an earlier one may have failed because its request can never fit.
        unseen &= item.run_id == items[-1].run_id
        if isinstance(item.message, AssistantMessage):
            unseen &= bool(item.message.tool_calls) and item.tokens <= call_room
        if total > recent_tokens and not unseen:
            break
        if not isinstance(item.message, ToolMessage):
            cut = index
        unseen &= not isinstance(item.message, AssistantMessage)
    return cut
