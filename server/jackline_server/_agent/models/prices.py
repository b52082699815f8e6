"""Prices and context windows, from the table bundled with genai-prices. Its import is slow: call these on a thread."""

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from jackline_protocol._entries import Usage

from .base import Provider
from .transport import is_local

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def may_be_listed(provider: Provider) -> bool:
    """When it is not, the functions below return at once, and need no thread."""
    base_url: str | None = getattr(provider, "base_url", None)
    return bool(base_url and not is_local(urlsplit(base_url.strip()).hostname or ""))


def cost(provider: Provider, usage: Usage) -> float | None:
    """US dollars, or None when the price is unknown."""
    if provider.name == "script":
        return 0.0
    priced = _look_up(provider, usage)
    # A model listed without prices adds up to zero, too.
    if priced is None or not (priced.total_price or provider.model.endswith(":free")):
        return None
    return float(priced.total_price)


def context_window(provider: Provider) -> int | None:
    """Tokens, or None when unknown."""
    priced = _look_up(provider, Usage())
    return priced.model.context_window if priced else None


def _look_up(provider: Provider, usage: Usage) -> "PriceCalculation | None":
    # By host, never by name alone: a local server can call its model anything.
    if not may_be_listed(provider):
        return None

    import genai_prices

    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
        )
        return genai_prices.calc_price(tokens, provider.model, provider_api_url=getattr(provider, "base_url", None))
    except (LookupError, ValueError):  # an unknown host or model; counts that contradict each other
        return None
