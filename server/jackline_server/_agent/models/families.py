"""What each family of models, and each vendor's server, needs of a request.

The adapters hold no model's name: they ask `needs_of`. Every row of the table that fits is applied in turn, so a later
row overrides an earlier one. The first row of a family suits its newest members, and so the models yet to come.
"""

import functools
import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from jackline_journal.entries import Route

from .vendors import owner_of

_LEVELS = ("off", "low", "medium", "high")

# The vendor's word for each of our levels. Where a model lacks a level it gets the nearest, and None sends nothing.
_Efforts = tuple[str | None, str | None, str | None, str | None]
_ANY_EFFORT: _Efforts = ("none", "low", "medium", "high")
_AT_LEAST_MINIMAL: _Efforts = ("minimal", "low", "medium", "high")
_AT_LEAST_LOW: _Efforts = ("low", "low", "medium", "high")
_AT_LEAST_MEDIUM: _Efforts = ("medium", "medium", "medium", "high")
_NO_MEDIUM: _Efforts = ("none", "low", "high", "high")
_OFF_OR_HIGH: _Efforts = ("none", "high", "high", "high")
_NO_EFFORT: _Efforts = (None, None, None, None)


class Needs(Struct, frozen=True):
    """The defaults suit a server of which nothing is known."""

    efforts: _Efforts = _ANY_EFFORT
    reasons: bool = True  # False for a model that refuses to be asked for its reasoning
    thinking_budget: bool = True  # the messages API takes a number of tokens, not an effort
    effort_field: Literal["reasoning_effort", "reasoning", "thinking"] = "reasoning_effort"  # of chat completions
    tools_need_no_reasoning: bool = False  # on chat completions
    limit_field: str = "max_tokens"  # some local servers silently ignore the newer name
    asks_for_usage: bool = True  # False for a server that reports it anyway, and refuses to be asked
    sees_images: bool = True
    call_id: str = r"(?s).+"  # the ids that are accepted
    new_call_id: str = "{:.40}"  # what stands in for another id, filled with that id's hash
    reasoning_in_every_answer: bool = False  # `reasoning_content`, if only an empty one
    unsigned_call: str | None = None  # the thought signature for a call that another model made
    answer_after_results: bool = False  # a user's message may not follow a tool's result
    marks_cache: bool = False  # chat completions cache nothing unless they are asked to
    plain_schemas: bool = False  # no references, and only the keywords of OpenAPI

    def effort(self, level: str | None) -> str | None:
        return self.efforts[_LEVELS.index(level)] if level in _LEVELS else None


_MISTRAL_RULES = {"call_id": r"[A-Za-z0-9]{9}", "new_call_id": "{:.9}", "answer_after_results": True}
_DEEPSEEK_RULES = {"effort_field": "thinking", "efforts": _NO_MEDIUM, "reasoning_in_every_answer": True}

# A row has a pattern for the server (its API or its owner), one for the start of the model's name, and what differs.
_TABLE: tuple[tuple[str, str, dict[str, Any]], ...] = (
    # APIs and servers
    ("messages", "", {"call_id": r"[A-Za-z0-9_-]+", "new_call_id": "toolu_{:.24}"}),
    ("responses", "", {"call_id": r"[A-Za-z0-9_-]{1,64}"}),
    ("openai|azure", "", {"limit_field": "max_completion_tokens"}),
    ("chat (openai|azure)", "", {"call_id": r"(?s).{1,40}"}),
    ("gemini", "", {"plain_schemas": True}),
    ("ollama", "", {"efforts": ("none", "on", "on", "on")}),
    # OpenAI
    ("", r"gpt-[5-9]|gpt-rosalind|o[1-9]", {"efforts": _AT_LEAST_LOW, "limit_field": "max_completion_tokens"}),
    ("", r"gpt-5(-mini|-nano)?(-\d|$)", {"efforts": _AT_LEAST_MINIMAL}),
    ("", r"gpt-5\.\d|gpt-6-sol|gpt-6(\.1)?-(luna|terra)|gpt-daybreak", {"efforts": _ANY_EFFORT}),
    ("", r"gpt-5\.[12]-codex|gpt-5\.6-cyber|gpt-oss|codex-mini", {"efforts": _AT_LEAST_LOW}),
    ("", r"gpt-[5-9](\.\d)?-pro", {"efforts": _AT_LEAST_MEDIUM}),
    ("", r"gpt-5-pro", {"efforts": ("high", "high", "high", "high")}),
    ("", r"(gpt-5\.\d-)?chat-latest|.*deep-research", {"efforts": _NO_EFFORT}),
    ("", r"gpt-[34]|chatgpt-|gpt-5-chat|o1-(mini|preview)", {"efforts": _NO_EFFORT, "reasons": False}),
    ("", r"gpt-3|gpt-4(-\d|$)|o[13]-mini|o1-preview|gpt-oss", {"sees_images": False}),
    ("chat (openai|azure)", r"gpt-(5\.6|6-sol|6(\.1)?-(luna|terra))", {"tools_need_no_reasoning": True}),
    # Anthropic
    ("", r"claude-[a-z]+-(4[-.][6-9]\b|[5-9])", {"thinking_budget": False}),
    ("", r"claude-(fable|mythos)|claude-(opus|sonnet)-(5[-.][5-9]\b|[6-9])", {"efforts": _AT_LEAST_LOW}),
    ("messages", r"claude-sonnet-5[-.]5\b", {"efforts": ("between_tools", "low", "medium", "high")}),
    ("", r"claude-mythos", {"thinking_budget": False}),
    ("openrouter", r"claude-", {"marks_cache": True}),
    # Google
    ("", r"gemini-", {"efforts": _AT_LEAST_LOW, "plain_schemas": True}),
    ("", r"gemini-3-pro", {"efforts": ("low", "low", "high", "high")}),
    ("", r"gemini-2\.5-flash", {"efforts": _ANY_EFFORT}),
    ("", r"gemini-(1|2\.0)", {"efforts": _NO_EFFORT}),
    ("gemini", r"gemma-", {"efforts": _NO_EFFORT}),
    ("", r"gemini-(?![12]\.)", {"unsigned_call": "skip_thought_signature_validator"}),
    # DeepSeek and Mistral, also behind a proxy that hides the host
    ("deepseek", "", _DEEPSEEK_RULES),
    ("chat unknown", r"deepseek-(chat|reasoner|flash|v[4-9])", _DEEPSEEK_RULES),
    ("", r"deepseek-(chat|reasoner|r1|v3|v4-pro)", {"sees_images": False}),
    ("mistral", "", _MISTRAL_RULES | {"efforts": _OFF_OR_HIGH, "asks_for_usage": False}),
    ("chat unknown", r"[a-z]+[sx]tral.*-latest$", {"asks_for_usage": False}),  # names that only Mistral serves
    ("chat", r"(open-)?(mistral|mixtral|magistral|ministral|devstral|codestral|pixtral|voxtral)", _MISTRAL_RULES),
    ("chat", r"(open-)?(mistral|mixtral|ministral|devstral|codestral|pixtral|voxtral)", {"efforts": _NO_EFFORT}),
    ("chat", r"magistral|mistral-(small|medium)-(latest|2[6-9]|3[-.]5|[4-9]\b)", {"efforts": _OFF_OR_HIGH}),
    ("chat", r"mistral-large-(latest|[4-9])", {"efforts": _AT_LEAST_LOW}),
    # OpenRouter translates for the servers behind it, in a form of its own
    ("openrouter", "", {"effort_field": "reasoning", "limit_field": "max_tokens", "unsigned_call": None}),
)


@functools.lru_cache(maxsize=256)
def needs_of(route: Route, model: str) -> Needs:
    # `openai:` and `anthropic:` also reach servers that only imitate those vendors.
    imitated = route.vendor in ("openai", "anthropic")
    server = f"{route.api} {owner_of(route.host) or ('unknown' if imitated else route.vendor)}"
    name = re.sub(r"^(ft:|(.*\.)?(openai|anthropic)\.)", "", model.lower().rpartition("/")[2])
    needs = Needs()
    for where, family, changes in _TABLE:
        if re.search(where, server) and re.match(family, name):
            needs = replace(needs, **changes)
    return needs
