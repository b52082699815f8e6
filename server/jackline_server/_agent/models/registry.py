"""From "PROVIDER:NAME" to a provider."""

import os
from collections.abc import Mapping

from . import anthropic, openai
from .base import Provider
from .script import ScriptProvider

# The environment variables that hold vendors' keys.
KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")

# Later models take tools on the chat completions API only with their reasoning off, if at all.
_DEFAULT_OPENAI_MODEL = "openai:gpt-5.5"
_DEFAULT_ANTHROPIC_MODEL = "anthropic:claude-sonnet-5-5"


def open_provider(spec: str, base_url: str | None, environ: Mapping[str, str]) -> Provider:
    """Makes no request. A `ValueError` says what to change."""
    provider, _, name = spec.strip().partition(":")
    if provider == "script" and name:
        return ScriptProvider(os.path.expanduser(name))
    if provider == "openai" and name:
        base_url = base_url or environ.get("OPENAI_BASE_URL", "").strip() or openai.DEFAULT_BASE_URL
        key = environ.get("OPENAI_API_KEY", "").strip()
        if not key and base_url.rstrip("/") == openai.DEFAULT_BASE_URL:
            raise ValueError(
                f"{spec} needs a key: set OPENAI_API_KEY, or name a server that needs none, "
                "such as Ollama with --base-url http://localhost:11434/v1"
            )
        return openai.OpenAIProvider(name, base_url, key)
    if provider == "anthropic" and name:
        key = environ.get("ANTHROPIC_API_KEY", "").strip()
        opened = anthropic.AnthropicProvider(name, base_url or environ.get("ANTHROPIC_BASE_URL", "").strip(), key)
        if not key and opened.base_url == anthropic.DEFAULT_BASE_URL:
            raise ValueError(
                f"{spec} needs a key: set ANTHROPIC_API_KEY, or name a server that needs none (--base-url)"
            )
        return opened
    raise ValueError(
        f"cannot use the model {spec!r}: write openai:NAME (with --base-url for Ollama, vLLM, llama.cpp "
        "or OpenRouter), anthropic:NAME or script:FILE"
    )


def default_model(environ: Mapping[str, str]) -> str | None:
    """A model of the vendor whose key is set."""
    defaults = zip(KEY_VARIABLES, (_DEFAULT_OPENAI_MODEL, _DEFAULT_ANTHROPIC_MODEL), strict=True)
    return next((model for variable, model in defaults if environ.get(variable, "").strip()), None)
