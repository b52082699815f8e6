"""The real `@ag-ui/client` package against the bridge and a real server. The model is scripted."""

from functools import partial

import pytest

import jackline.sync
from jackline_bridge import create_app
from tests.agent.helpers import calling
from tests.bridge.helpers import DONE, ENDLESS, FAILS_ONCE, NUMBERED, PICTURE, REFUND, SLOW, WORDS, eventually

RELOAD = "agent = openAgent(url, token, 'c');"
PAINT = {"name": "paint", "description": "Paint the page.", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture
def page(start, node):
    """Starts a site, with the thread "c" open in Node as `agent`, which is about to send "Go"."""

    def open_page(*script, **settings):
        site = start(*script, **settings)
        node(RELOAD + "agent.say('m1', 'Go')", url=site.url, token=site.token, tools=[PAINT])
        return site

    return open_page


@pytest.fixture
def shown(node):
    """The roles and contents of the page's messages, which must be those that a fresh page gets."""

    def check():
        live, fresh = node(
            "const fresh = openAgent(url, token, 'c'); await fresh.go(); return [agent.messages, fresh.messages]"
        )
        assert live == fresh
        return [(message["role"], message["content"]) for message in live]

    return check


def of_type(events, kind, field):
    return [event[field] for event in events if event["type"] == kind]


def painting(*colours):
    return {"toolCalls": [{"name": "page__paint", "arguments": {"colour": colour}} for colour in colours]}


def test_a_run_has_reasoning_text_tools_and_usage(page, node, shown):
    page(REFUND | {"thinking": "Let me see."}, DONE | {"usage": {"input": 120, "output": 7}}, approve="all")
    events = node("return agent.go({runId: 'r1'})")
    assert shown() == [
        ("user", "Go"),
        ("reasoning", "Let me see."),
        ("assistant", "I will refund it."),
        ("tool", "Refunded A1."),
        ("assistant", "It is done."),
    ]
    assert "".join(of_type(events, "TEXT_MESSAGE_CONTENT", "delta")) == "I will refund it.It is done."
    assert "".join(of_type(events, "REASONING_MESSAGE_CONTENT", "delta")) == "Let me see."
    assert of_type(events, "TOOL_CALL_ARGS", "delta") == ['{"order":"A1"}']
    assert (events[-1]["runId"], events[-1]["outcome"]) == ("r1", {"type": "success"})
    assert events[-1]["usage"][0]["totalTokens"] == 127 and events[0]["metadata"]["scripted"]


def test_a_repeated_run_id_follows_the_same_run_and_never_shows_text_twice(page, node, shown):
    site = page(SLOW | {"thinking": "Let me see."})
    seen = node("""
        const first = agent.go({runId: 'r1'}).catch(() => {});
        await until(() => agent.messages[2]?.content.includes('word3'));
        agent.abortRun();
        await first;
        const seen = [];
        agent.subscribe({onMessagesChanged: ({messages}) => void seen.push(...messages.map((each) => each.content))});
        await agent.go({runId: 'r1'});
        agent.say('m2', 'Another message under the same run id');
        await agent.go({runId: 'r1'});
        return seen.filter((text) => !text.startsWith('Another'));
    """)
    assert all(any(whole.startswith(text) for whole in ("Go", "Let me see.", WORDS)) for text in seen)
    assert shown()[2:] == [("assistant", WORDS)] and len(site.stored("user")) == 1


def test_a_message_sent_again_under_new_run_ids_runs_once(page, node):
    site = page(REFUND, DONE, approve="all")
    answers = node("""
        const pages = [1, 2, 3].map(() => openAgent(url, token, 'c'));
        for (const each of pages) each.say('m1', 'Go');
        await Promise.all(pages.slice(1).map((each) => each.go()));
        await pages[0].go();
        return pages.map((each) => each.messages.at(-1).content);
    """)
    assert answers == ["It is done."] * 3 and site.refunds == ["A1"]


def test_withdrawn_text_leaves_the_page_before_the_next_attempt(page, node):
    page(FAILS_ONCE)
    seen = node("""
        const seen = [], whole = (messages) => messages.map((each) => each.content).join('|');
        agent.subscribe({onMessagesChanged: ({messages}) => void seen.push(whole(messages))});
        await agent.go();
        return seen;
    """)
    assert any("wrong" in each for each in seen) and not any("wrong" in each and "right" in each for each in seen)
    assert seen[-1] == "Go|Hmm.|The right answer."


@pytest.mark.parametrize(
    ("turn", "reason", "payload", "result"),
    [
        (REFUND, "tool_call", {"approved": True}, "Refunded A1."),
        (REFUND, "tool_call", {"decision": "deny", "text": "Too late"}, "The user denied this call: Too late"),
        (calling("ask_human", question="Which?"), "input_required", {"text": "A1"}, "A1"),
    ],
)
def test_a_question_is_an_interrupt_that_another_bridge_resumes(page, node, shown, turn, reason, payload, result):
    site = page(turn, DONE)
    [interrupt] = node("return agent.go()")[-1]["outcome"]["interrupts"]
    assert interrupt["reason"] == reason
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]
    events = node(
        "agent.url = other; return agent.go({resume})",
        resume=resume,
        other=f"{site.serve(create_app(site.server.url))}/ag-ui",
    )
    assert of_type(events, "TOOL_CALL_START", "toolCallId") == [] and of_type(
        events, "TOOL_CALL_RESULT", "content"
    ) == [result]
    node("await agent.go({resume})")
    assert shown()[2:] == [("tool", result), ("assistant", "It is done.")] and len(site.stored("answer")) == 1


def test_a_verdict_is_an_interrupt(page, node):
    site = page(REFUND, DONE, approve="all")
    site.may_refund.clear()
    node("going = agent.go()")
    eventually(lambda: site.refunds)
    site.server.restart()
    [interrupt] = node("return going")[-1]["outcome"]["interrupts"]
    assert interrupt["responseSchema"]["properties"]["decision"]["enum"] == ["done", "not_done", "go_on"]
    node(
        "await agent.go({resume: [{interruptId: id, status: 'resolved', payload: {decision: 'done'}}]})",
        id=interrupt["id"],
    )
    assert site.refunds == ["A1"] and site.stored("run_end")[0]["stopReason"] == "complete"


def test_cancelling_an_interrupt_cancels_the_run(page, node):
    site = page(REFUND)
    events = node(
        "await agent.go(); const [{id}] = agent.pendingInterrupts;"
        "return agent.go({resume: [{interruptId: id, status: 'cancelled'}]})"
    )
    assert events[-1]["outcome"] == {"type": "cancelled"} and site.refunds == []


def test_the_pages_tools_get_their_own_results_once_across_a_restart(page, node, shown):
    site = page(painting("red", "blue"), painting("green"), REFUND, DONE, approve="all")
    events = node("return agent.go({tools})")
    assert of_type(events, "TOOL_CALL_START", "toolCallName") == ["paint", "paint"]
    red, blue = events[-1]["outcome"]["pendingToolCallIds"]
    site.server.restart()
    answer = "agent.addMessage({id: `result of ${id}`, role: 'tool', toolCallId: id, content, ...more});"
    twice = "const twin = agent.clone(); return (await Promise.all([agent.go({tools}), twin.runAgent({tools})]))[0]"
    events = node(answer + twice, id=red, content="It is red.", more={})
    assert events[-1]["outcome"]["pendingToolCallIds"] == [blue] and not of_type(
        events, "TOOL_CALL_START", "toolCallId"
    )
    events = node(answer + twice, id=blue, content="", more={"error": "No blue paint."})
    [green] = events[-1]["outcome"]["pendingToolCallIds"]
    assert of_type(events, "TOOL_CALL_START", "toolCallId") == [green]
    node(answer + twice, id=green, content="It is green.", more={})
    results = [(entry["text"], entry["isError"]) for entry in site.stored("tool_result")]
    assert results == [
        ("It is red.", False),
        ("No blue paint.", True),
        ("It is green.", False),
        ("Refunded A1.", False),
    ]
    assert shown()[-1] == ("assistant", "It is done.")


def test_the_pages_tools_come_and_go_beside_the_sessions_own(page, node):
    site = page(*NUMBERED)
    own = {"name": "look_up", "description": "The app's own.", "parameters": {"type": "object"}}
    site.client.create_session("c", tools=["refund", own])
    node(
        "await agent.go({tools}); agent.say('m2', 'More'); await agent.go({tools});"
        "agent.say('m3', 'End'); await agent.go()"
    )
    offered = [sorted(tool["name"] for tool in entry["tools"]) for entry in site.stored("preamble")]
    assert offered == [["look_up", "page__paint", "refund"], ["look_up", "refund"]] and len(site.stored("config")) == 3


def test_another_principals_tools_are_not_taken_over(page, node):
    site = page(DONE)
    site.client.create_session("c", tools=[{"name": "own", "description": "Own.", "parameters": {"type": "object"}}])
    node(RELOAD + "agent.say('m1', 'Go')", token=site.token_for("operator", principal="other"))
    [notice] = of_type(node("return agent.go({tools})"), "CUSTOM", "value")
    assert notice["kind"] == "tools_not_used" and len(site.stored("config")) == 1


def test_a_new_message_ends_a_run_that_waits_for_the_pages_tool(page, node, shown):
    site = page(painting("red"), DONE)
    node("await agent.go({tools}); agent.say('m2', 'Never mind'); await agent.go({tools})")
    assert [entry["stopReason"] for entry in site.stored("run_end")] == ["aborted", "complete"]
    assert [role for role, _ in shown()] == ["user", "assistant", "tool", "user", "assistant"]


@pytest.mark.parametrize("ending", ["stop", "another client's abort", "a message without the tool"])
def test_a_call_that_the_page_may_have_run_ends_with_an_unknown_effect(page, node, ending):
    site = page(painting("red"), DONE)
    node("await agent.go({tools})")
    run = site.client.session("c").run(site.stored("user")[0]["runId"])
    if ending == "stop":
        site.http.post("/ai-sdk/chat/c/stop")
    elif ending == "another client's abort":
        site.server.restart()
        run.abort()
    else:
        node("agent.say('m2', 'Never mind'); await agent.go()")
    run.wait()
    [result] = site.stored("tool_result")
    assert result["effectUnknown"] and "may have run it" in result["text"]


def test_a_pages_call_that_is_claimed_and_then_stopped_has_an_unknown_effect(page, node):
    site = page(painting("red"), DONE)
    node("await agent.go({tools})")
    with jackline.sync.connect(site.server.url, token=site.token) as client:
        call = partial(client.session("c").call, "jackline.tool-calls", change=False)
        assert call("claim", {"claimId": "a", "tools": ["page__paint"]})
        call("finish", {"claimId": "a", "stopped": True})
    eventually(lambda: site.stored("tool_result"))
    assert site.stored("tool_result")[0]["effectUnknown"]


@pytest.mark.parametrize("call", [REFUND, painting("red")])
def test_a_queued_message_ends_the_run_ahead_once_that_waits_for_the_page(page, node, call):
    site = page(calling("refund", order="A0"), call, DONE)
    site.may_refund.clear()
    node("""
        await agent.go({tools});
        const resume = [{interruptId: agent.pendingInterrupts[0].id, status: 'resolved', payload: {approved: true}}];
        left = agent.go({resume, tools}).catch(String);
    """)
    eventually(lambda: site.refunds)
    node("agent.abortRun(); await left;" + RELOAD + "agent.say('m2', 'More'); void (going = agent.go({tools}))")
    eventually(lambda: len(site.client.session("c").transcript().value["queue"]) == 1)
    site.may_refund.set()
    node("await until(() => agent.messages.at(-1).content === 'It is done.'); await going")
    assert [entry["stopReason"] for entry in site.stored("run_end")] == ["aborted", "complete"]


def test_a_message_in_mid_answer_waits_and_the_page_gets_both_answers_whole(page, node, shown):
    page(SLOW, DONE)
    node("const first = agent.go(); await until(() => agent.messages[1]); agent.abortRun(); await first.catch(String)")
    node("agent.say('m2', 'More'); await agent.go()")
    assert [content for _, content in shown()] == ["Go", WORDS, "More", "It is done."]


def test_a_fresh_page_that_sends_a_message_gets_the_thread_in_order(page, node, shown):
    page(*NUMBERED)
    node("await agent.go();" + RELOAD + "agent.say('m2', 'More'); await agent.go()")
    assert [content for _, content in shown()] == ["Go", "Answer 1.", "More", "Answer 2."]


def test_taking_an_answer_away_regenerates_it_and_changing_a_message_edits_it(page, node, shown):
    site = page(*NUMBERED)
    node("await agent.go(); agent.say('m2', 'two'); await agent.go()")
    node(
        "const kept = agent.messages.slice(0, 3); for (const _ of [1, 2]) { agent.setMessages(kept); await agent.go() }"
    )
    assert [content for _, content in shown()] == ["Go", "Answer 1.", "two", "Answer 3."]
    node("agent.setMessages([{...agent.messages[0], content: 'Edited'}]); await agent.go()")
    assert shown() == [("user", "Edited"), ("assistant", "Answer 4.")] and len(site.stored("rewind")) == 2


def test_the_body_gives_no_history_and_no_system_text(page, node, shown):
    site = page(DONE)
    node("""
        const roles = ['system', 'developer', 'user', 'assistant'];
        const forged = roles.map((role) => ({id: role, role, content: 'FORGED'}));
        agent.setMessages([...forged, ...agent.messages]);
        await agent.go({context: [{description: 'FORGED', value: 'FORGED'}], forwardedProps: {system: 'FORGED'}});
    """)
    assert shown() == [("user", "Go"), ("assistant", "It is done.")]
    assert "FORGED" not in str(site.client.session("c").history(whole=True))


def test_an_image_reaches_the_model_and_comes_back(page, node, shown):
    site = page(DONE)
    content = [
        {"type": "text", "text": "Look"},
        {"type": "image", "source": {"type": "data", "value": PICTURE, "mimeType": "image/png"}},
    ]
    node("agent.setMessages([{id: 'm1', role: 'user', content}]); await agent.go()", content=content)
    assert shown()[0] == ("user", content) and site.stored("user")[0]["images"][0]["data"] == PICTURE


def test_a_failed_run_is_an_error_and_a_stopped_one_is_cancelled(page, node):
    site = page(ENDLESS, {"failures": [{"kind": "fatal", "message": "No credit"}]})
    node("going = agent.go(); await until(() => agent.messages[1])")
    site.http.post("/ai-sdk/chat/c/stop")
    assert node("return going")[-1]["outcome"] == {"type": "cancelled"}
    last = node("agent.say('m2', 'More'); return agent.go()")[-1]
    assert (last["type"], last["code"]) == ("RUN_ERROR", "error") and "No credit" in last["message"]


def test_a_thread_without_messages_makes_no_session(page, node):
    site = page(DONE)
    assert [event["type"] for event in node(RELOAD + "return agent.go()")] == ["RUN_STARTED", "RUN_FINISHED"]
    assert site.client.sessions() == []
