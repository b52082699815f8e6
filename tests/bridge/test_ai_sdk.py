"""The real `ai` package against the bridge and a real server. The model is scripted."""

import pytest

from jackline_bridge import create_app
from tests.agent.helpers import calling
from tests.bridge.helpers import DONE, ENDLESS, FAILS_ONCE, NUMBERED, PICTURE, REFUND, SLOW, WORDS, eventually
from tests.support.pictures import noise

RELOAD = "chat = await openChat(url, token, 'c');"


@pytest.fixture
def page(start, node):
    """Starts a site, with the chat "c" open in Node as `chat`."""

    def open_page(*script, **settings):
        site = start(*script, **settings)
        node(RELOAD, url=site.url, token=site.token)
        return site

    return open_page


@pytest.fixture
def shown(node):
    """The page's messages, which must be those of the stored history."""

    def check():
        live, stored = node("if (chat.error) throw chat.error; return [chat.messages, await chat.stored()]")
        assert live == stored
        return live

    return check


def texts(messages):
    return ["|".join(part["text"] for part in each["parts"] if part["type"] == "text") for each in messages]


def tools(message):
    return [part for part in message["parts"] if part["type"].startswith("tool-")]


def approve(approved=True, reason=None):
    """Code that answers the last tool's approval. `reason` is JavaScript."""
    given = f"{{id: chat.tool().approval.id, approved: {str(approved).lower()}, reason: {reason or 'undefined'}}}"
    return f"await chat.addToolApprovalResponse({given});"


def test_an_answer_has_thinking_text_tools_and_usage(page, node, shown):
    page(REFUND | {"thinking": "Let me see."}, DONE | {"usage": {"input": 120, "output": 7}}, approve="all")
    node("await chat.sendMessage({text: 'Refund A1'})")
    asked, answer = shown()
    kinds = ["step-start", "reasoning", "text", "tool-refund", "step-start", "text"]
    assert [part["type"] for part in answer["parts"]] == kinds
    assert texts([asked, answer]) == ["Refund A1", "I will refund it.|It is done."]
    [call] = tools(answer)
    assert (call["input"], call["output"], call["providerExecuted"]) == ({"order": "A1"}, "Refunded A1.", True)
    assert answer["metadata"]["usage"]["input"] == 120 and answer["metadata"]["scripted"]


def test_a_reload_in_mid_answer_gives_the_text_once(page, node, shown):
    page(REFUND, SLOW, approve="all")
    node("chat.sendMessage({text: 'Go'}); await until(() => chat.text().includes('word3')); await chat.stop()")
    node(RELOAD + "await chat.resumeStream()")
    assert texts(shown()) == ["Go", f"I will refund it.|{WORDS}"]
    assert node("return chat.transport.reconnectToStream({chatId: 'c'})") is None


def test_a_reload_while_a_tool_runs_gives_the_text_and_the_call_once(page, node, shown):
    site = page(REFUND, DONE, approve="all")
    site.may_refund.clear()
    node("chat.sendMessage({text: 'Go'}); await until(() => chat.tool()); await chat.stop();" + RELOAD)
    node("going = chat.resumeStream(); await until(() => chat.status === 'streaming')")
    site.may_refund.set()
    node("await going")
    assert texts(messages := shown()) == ["Go", "I will refund it.|It is done."] and len(tools(messages[1])) == 1


def test_an_answer_that_was_cut_off_goes_on_from_the_steps_that_the_page_has(page, node, shown):
    page(REFUND, SLOW, approve="all")
    node("chat.sendMessage({text: 'Go'}); await until(() => chat.text().includes('word3')); await chat.stop()")
    node("await chat.sendMessage()")
    assert texts(shown()) == ["Go", f"I will refund it.|{WORDS}"]


def test_one_message_sent_to_two_bridges_at_once_and_again_later_runs_once(page, node):
    site = page(REFUND, DONE, *NUMBERED, approve="all")
    answers = node(
        """
        const message = {id: 'm1', parts: [{type: 'text', text: 'Go'}]};
        const pages = await Promise.all([url, other, url].map((each) => openChat(each, token, 'c')));
        await Promise.all(pages.slice(0, 2).map((each) => each.sendMessage(message)));
        await pages[0].sendMessage({text: 'Something else'});
        await pages[2].sendMessage(message);
        return pages.map((each) => each.messages[1]);
        """,
        other=site.serve(create_app(site.server.url)),
    )
    assert answers[0] == answers[1] == answers[2] and texts(answers[:1]) == ["I will refund it.|It is done."]
    assert site.refunds == ["A1"] and [entry["text"] for entry in site.stored("user")] == ["Go", "Something else"]


def test_withdrawn_text_leaves_the_page(page, node, shown):
    page(REFUND, FAILS_ONCE, approve="all")
    node("const sent = chat.sendMessage({text: 'Go'}); await until(() => chat.text().includes('wrong')); await sent")
    assert texts(shown()) == ["Go", "I will refund it.|The right answer."]
    assert node("return chat.notices.map((notice) => notice.kind)") == ["failed_attempt"]


def test_an_approval_is_given_after_a_reload_and_a_restart(page, node, shown):
    site = page(REFUND, REFUND, DONE)
    node("await chat.sendMessage({text: 'Go'})")
    [call] = tools(shown()[1])
    assert (call["state"], call["approval"]["requestReason"]) == ("approval-requested", "Allow refund?")
    site.server.restart()
    node(RELOAD + "await chat.resumeStream();" + approve(reason="'allow_session'"))
    assert node("return ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat)")
    node("const before = chat.messages; await chat.sendMessage(); chat.messages = before; await chat.sendMessage()")
    answer = shown()[1]
    assert [call["state"] for call in tools(answer)] == ["output-available"] * 2
    assert texts([answer]) == ["I will refund it.|I will refund it.|It is done."]
    assert site.refunds == ["A1", "A1"] and len(site.stored("answer")) == 1


def test_an_answer_that_was_given_elsewhere_first_is_the_one_shown(page, node, shown):
    site = page(calling("bash", command="touch made"), DONE)
    question_id = node("await chat.sendMessage({text: 'Go'}); return chat.tool().approval.id")
    site.client.session("c").answer(question_id, "allow_prefix", "touch")
    node(approve(False) + "await chat.sendMessage()")
    [call] = tools(shown()[1])
    assert (call["state"], call["approval"]["approved"]) == ("output-available", True)


def test_a_denial_reaches_the_model_with_its_reason(page, node, shown):
    site = page(REFUND, DONE)
    node("await chat.sendMessage({text: 'Go'});" + approve(False, "'Too late'") + "await chat.sendMessage()")
    assert tools(shown()[1])[0]["state"] == "output-denied"
    assert site.refunds == [] and "Too late" in site.stored("tool_result")[0]["text"]


def test_the_models_question_is_a_tool_that_the_page_completes(page, node, shown):
    site = page(calling("ask_human", question="Which order?"), DONE)
    node("await chat.sendMessage({text: 'Go'})")
    [call] = tools(shown()[1])
    assert (call["input"], call["providerExecuted"]) == ({"question": "Which order?"}, False)
    node("await chat.addToolOutput({toolCallId: chat.tool().toolCallId, output: 'A1'})")
    assert node("return ai.lastAssistantMessageIsCompleteWithToolCalls(chat)")
    node("await chat.sendMessage()")
    assert texts(shown()) == ["Go", "It is done."] and site.stored("tool_result")[0]["text"] == "A1"


@pytest.mark.parametrize(
    ("answer", "decision", "state", "runs"),
    [
        (approve(), "not_done", "output-available", 2),
        (approve(False), "go_on", "output-error", 1),
        (approve(False, "'done'"), "done", "output-available", 1),
    ],
    ids=["again", "unknown", "done"],
)
def test_a_verdict_is_an_approval_to_run_again(page, node, answer, decision, state, runs):
    site = page(REFUND, DONE, approve="all")
    site.may_refund.clear()
    node("sent = chat.sendMessage({text: 'Go'})")
    eventually(lambda: site.refunds)
    site.server.restart()
    site.may_refund.set()
    assert "Run it again?" in node("await sent; return chat.tool().approval.requestReason")
    node(answer + "await chat.sendMessage()")
    for messages in node("return [chat.messages, await chat.stored()]"):
        assert [call["state"] for call in tools(messages[1])] == [state]
    assert (site.stored("answer")[0]["decision"], len(site.refunds)) == (decision, runs)


def test_a_reload_with_a_message_in_the_queue_shows_each_answer_once(page, node, shown):
    site = page(SLOW | {"delay": 0.04}, SLOW | {"delay": 0.04})
    session = site.client.create_session("c")
    session.prompt("Go")
    session.prompt("More")
    node(RELOAD + "await chat.resumeStream(); await chat.resumeStream()")
    assert texts(shown()) == ["Go", WORDS, "More", WORDS]


def test_a_new_message_ends_a_run_that_waits_for_its_sender(page, node):
    site = page(REFUND, DONE)
    assert (
        node("await chat.sendMessage({text: 'Go'}); await chat.sendMessage({text: 'No'}); return chat.text()")
        == DONE["text"]
    )
    assert [entry["stopReason"] for entry in site.stored("run_end")] == ["aborted", "complete"] and not site.refunds
    assert tools(node("return chat.stored()")[1])[0]["state"] == "output-error"


def test_only_the_stop_route_ends_runs_and_it_ends_queued_ones_too(page, node):
    site = page(ENDLESS)
    node(
        "chat.sendMessage({text: 'Go'}); await until(chat.text); await chat.stop();"
        "sent = chat.sendMessage({text: 'More'})"
    )
    eventually(lambda: site.stored("queued"))
    stored = node("return chat.stored()")
    assert texts(stored) == ["Go", "", "More", ""] and stored[1]["metadata"]["status"] == "running"
    assert node("await chat.abort(); await sent; return chat.lastMessage.metadata.stopReason") == "aborted"
    eventually(lambda: len(site.stored("run_end")) == 2)
    _, answer = node("return chat.stored()")
    assert texts([answer])[0].startswith("word") and answer["metadata"]["stopReason"] == "aborted"


def test_a_failed_run_is_an_error_and_can_be_made_again(page, node):
    site = page({"failures": [{"kind": "fatal", "message": "No credit"}]})
    status, error = node("await chat.sendMessage({text: 'Go'}); return [chat.status, chat.error.message]")
    assert status == "error" and "No credit" in error
    assert node("return chat.stored()")[1]["metadata"]["error"] == error
    node("await chat.regenerate()")
    assert len(site.stored("run_end")) == 2 and len(node("return chat.stored()")) == 2


def test_regenerating_and_editing_keep_the_chat_and_its_ids(page, node, shown):
    site = page(*NUMBERED)
    node("for (const text of ['one', 'two', 'three']) await chat.sendMessage({text})")
    ids = [message["id"] for message in shown()]
    node("await chat.regenerate()")
    assert texts(shown())[4:] == ["three", "Answer 4."]
    node("await chat.regenerate({messageId: chat.messages[3].id})")
    assert texts(shown()) == ["one", "Answer 1.", "two", "Answer 5."] and shown()[2]["id"] == ids[2]
    node("for (const _ of [1, 2]) await chat.sendMessage({text: 'first', messageId: chat.messages[0].id})")
    assert texts(shown()) == ["first", "Answer 6."] and shown()[0]["id"] == ids[0]
    node("await chat.sendMessage({text: 'one', messageId: chat.messages[0].id})")
    assert texts(shown()) == ["one", "Answer 7."] and len(site.stored("rewind")) == 4


def test_a_repeated_request_to_regenerate_makes_one_answer(page, node):
    site = page(*NUMBERED)
    answers = node("""
        await chat.sendMessage({text: 'one'});
        const pages = await Promise.all([1, 2, 3].map(() => openChat(url, token, 'c')));
        const again = (each) => each.regenerate({messageId: chat.lastMessage.id});
        await Promise.all(pages.slice(1).map(again));
        await again(pages[0]);
        return pages.map((each) => each.text());
    """)
    assert answers == ["Answer 2."] * 3 and len(site.stored("rewind")) == 1


def test_an_edit_in_mid_answer_stops_that_answer(page, node, shown):
    page(ENDLESS, DONE)
    node("chat.sendMessage({text: 'Go'}); await until(chat.text); await chat.stop()")
    node("await chat.sendMessage({text: 'Edited', messageId: chat.messages[0].id})")
    assert texts(shown()) == ["Edited", "It is done."]


def test_images_go_both_ways(page, node, shown):
    site = page(calling("read", path="big.png"), DONE)
    (site.server.workspace / "big.png").write_bytes(noise("PNG", (120, 120)))
    file = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{PICTURE}"}
    node("await chat.sendMessage({text: 'Look', files: [file]})", file=file)
    asked, answer = shown()
    assert asked["parts"][0] == file and site.stored("user")[0]["images"][0]["data"] == PICTURE
    [returned] = [part for part in answer["parts"] if part["type"] == "file"]
    assert (
        returned["url"].endswith(site.stored("tool_result")[0]["images"][0]["data"]) and len(returned["url"]) > 30_000
    )


def test_a_long_history_with_other_clients_runs_comes_back_whole(page, node):
    long = "word " * 6000
    site = page({"text": long}, {"text": "Short.", "repeat": True})
    session = site.client.create_session("c")
    results = [session.prompt(f"prompt {number}").wait() for number in range(40)]
    session.prompt("edited", replaces=results[5].run_id).wait()
    session.compact().wait()
    expected = [
        "prompt 0",
        long,
        *(text for n in range(1, 5) for text in (f"prompt {n}", "Short.")),
        "edited",
        "Short.",
    ]
    assert texts(node("return chat.stored()")) == expected
