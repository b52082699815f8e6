from tests.support.mock_model import MockModel, answer, call

from .helpers import agent, finish


async def test_an_empty_answer_after_a_warning_is_not_called_a_loop(folder):
    same = [answer(calls=[call("read", {"path": "missing"})]) for _ in range(3)]
    with MockModel(*same, answer(""), answer("It is missing.")) as model:
        async with agent(folder, model) as session:
            result = await finish(session)
    assert (result.stop_reason, result.text) == ("complete", "It is missing.")
