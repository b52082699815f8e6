import typing

import pytest

from jackline_protocol._entries import Usage
from jackline_server._agent.models.openai import OpenAIProvider
from jackline_server._agent.models.prices import context_window, cost
from jackline_server._agent.models.registry import default_model, open_provider
from jackline_server._agent.models.script import ScriptProvider

KEYED = {"OPENAI_API_KEY": "k"}
LOCAL = "http://localhost:11434/v1"
USED = Usage(input=1000, output=100)


def test_specs(tmp_path):
    provider = open_provider("openai:qwen3:8b", LOCAL, {"OPENAI_BASE_URL": "http://localhost:1/v1"})
    assert (provider.name, provider.model, provider.base_url) == ("openai", "qwen3:8b", LOCAL)
    assert open_provider("openai:m", None, {"OPENAI_BASE_URL": LOCAL}).base_url == LOCAL
    assert open_provider("openai:m", None, KEYED).base_url == "https://api.openai.com/v1"
    (tmp_path / "a:b").write_text("{}")
    assert open_provider(f"script:{tmp_path}/a:b", None, {}).model == "a:b"


@pytest.mark.parametrize(
    ("spec", "base_url", "key", "remedy"),
    [
        ("gpt-5.5", None, "k", "write openai:NAME"),
        ("openai:", None, "k", "write openai:NAME"),
        ("qwen3:8b", LOCAL, "", "write openai:NAME"),
        ("openai:m", None, " ", "set OPENAI_API_KEY"),
        ("openai:m", None, "secret\nkey", "copy it again"),
        ("openai:m", "localhost:11434", "", "should look like"),
        ("openai:m", "http://localhost:secret/v1", "", "should look like"),
        ("openai:m", "http://me:secret@localhost/v1", "", "password"),
    ],
)
def test_a_refusal_has_a_remedy_and_no_secret(spec, base_url, key, remedy):
    with pytest.raises(ValueError, match=remedy) as caught:
        open_provider(spec, base_url, {"OPENAI_API_KEY": key})
    assert "secret" not in str(caught.value)


def test_the_default_model_is_real_and_priced():
    from openai.types import ChatModel  # slow to import

    assert default_model({}) is default_model({"OPENAI_API_KEY": ""}) is None
    provider = open_provider(default_model(KEYED), None, KEYED)
    assert provider.model in typing.get_args(ChatModel)
    assert context_window(provider) > 100_000
    assert 0 < cost(provider, Usage(input=1000, output=100, cache_read=800, cache_write=100)) < cost(provider, USED)


def test_prices():
    assert cost(OpenAIProvider("gpt-4o"), USED) == pytest.approx(0.0035)
    assert cost(OpenAIProvider("openai/gpt-4o-mini", "https://openrouter.ai/api/v1"), USED) > 0
    assert cost(ScriptProvider([{}]), USED) == 0
    assert context_window(ScriptProvider([{}])) is None
    assert cost(OpenAIProvider("gpt-4o"), Usage(input=1, cache_read=5)) is None


@pytest.mark.parametrize("provider", [OpenAIProvider("unheard-of"), OpenAIProvider("gpt-4o", LOCAL)])
def test_unknown_is_not_zero(provider):
    assert cost(provider, USED) is context_window(provider) is None
