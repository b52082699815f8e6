"""From "PROVIDER:NAME" to a provider."""

import os
from collections.abc import Mapping

from .base import Provider
from .openai import DEFAULT_BASE_URL, OpenAIProvider
from .script import ScriptProvider

# The environment variables that hold vendors' keys.
KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")

# Later models take tools on the chat completions API only with their reasoning off, if at all.
_DEFAULT_OPENAI_MODEL = "openai:gpt-5.5"


def open_provider(spec: str, base_url: str | None, environ: Mapping[str, str]) -> Provider:
    """Makes no request. A `ValueError` says what to change."""
    provider, _, name = spec.strip().partition(":")
    if provider == "script" and name:
        return ScriptProvider(os.path.expanduser(name))
    if provider == "openai" and name:
        base_url = base_url or environ.get("OPENAI_BASE_URL", "").strip() or DEFAULT_BASE_URL
        key = environ.get("OPENAI_API_KEY", "").strip()
        if not key and base_url.rstrip("/") == DEFAULT_BASE_URL:
            raise ValueError(
                f"{spec} needs a key: set OPENAI_API_KEY, or name a server that needs none, "
                "such as Ollama with --base-url http://localhost:11434/v1"
            )
        return OpenAIProvider(name, base_url, key)
    raise ValueError(
        f"cannot use the model {spec!r}: write openai:NAME (with --base-url for Ollama, vLLM, llama.cpp "
        "or OpenRouter) or script:FILE"
    )


def default_model(environ: Mapping[str, str]) -> str | None:
    """A model of the vendor whose key is set."""
    return _DEFAULT_OPENAI_MODEL if environ.get("OPENAI_API_KEY", "").strip() else None
