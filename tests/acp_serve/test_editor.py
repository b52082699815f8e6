"""`jackline acp` against a real server. The model is scripted throughout."""

import jackline.sync
from tests.acp_serve.editor import Editor
from tests.cli.user import STALLS, call
from tests.support.lent import claim_and_go_silent, refund
from tests.support.pictures import picture
from tests.support.servers import ServerProcess


def stored(server, session, kind, field):
    with jackline.sync.connect(server.url) as client:
        return [entry[field] for entry in client.session(session).history().entries if entry["type"] == kind]


def choose(editor, option):
    asked = editor.asked("session/request_permission")
    editor.send(id=asked["id"], result={"outcome": {"outcome": "selected", "optionId": option}})
    return asked["params"]["toolCall"]


def test_approvals_questions_and_verdicts_reach_a_person(user, folder):
    script = [
        call("write", path="denied", content="--- a\nb"),
        call("bash", command="echo elsewhere"),
        call("ask_human", question="Which colour?"),
        call("bash", command="echo started; sleep 5"),
        {"text": "Finished."},
    ]
    with ServerProcess(folder, script=script) as server:
        editor = Editor(user, "--server", server.url)
        editor.new()
        editor.prompt("Go")
        assert choose(editor, "deny")["content"] == [
            {"type": "diff", "path": str(server.work / "denied"), "newText": "--- a\nb"}
        ]
        assert f"works in {server.work}" in editor.text()

        dialog = editor.asked("session/request_permission")
        with jackline.sync.connect(server.url) as client:
            client.session(editor.session).answer(stored(server, editor.session, "question", "questionId")[-1], "allow")
        assert editor.asked("$/cancel_request")["params"] == {"requestId": dialog["id"]}

        assert editor.stop_reason() == "end_turn" and "Which colour?" in editor.text()
        assert editor.text().count("Another client answered first") == 1
        editor.prompt("Blue")
        choose(editor, "allow")
        editor.until(
            lambda _: "```\nstarted" in editor.calls()[-1].get("content", [{}])[0].get("content", {}).get("text", "")
        )
        server.kill()
        server.start()
        assert editor.stop_reason() == "end_turn" and "Did it happen?" in editor.text()
        assert editor.turn("Perhaps") == "end_turn" and editor.text().count("Did it happen?") == 2
        assert editor.turn("go on") == "end_turn" and editor.text().endswith("Finished.")

        calls = editor.calls()
        assert [call["status"] for call in calls] == ["failed", "completed", "completed", "failed"]
        assert calls[-1]["title"].startswith("Effect unknown") and not (server.work / "denied").exists()
        assert stored(server, editor.session, "answer", "decision") == ["deny", "allow", "reply", "allow", "go_on"]
        assert stored(server, editor.session, "answer", "text")[2] == "Blue"
        assert stored(server, editor.session, "user", "text") == ["Go"]

        editor.seen.clear()
        assert editor.load(editor.session)["result"] == {}
        assert (editor.calls(), editor.text("user_message_chunk")) == (calls, "Go")
        assert editor.text().endswith("Finished.")
        editor.quit()


def test_a_tools_image_is_described_both_live_and_on_loading(user, folder):
    with ServerProcess(folder, script=[call("read", path="a.png"), {"text": "Seen."}]) as server:
        (server.work / "a.png").write_bytes(picture())
        editor = Editor(user, "--server", server.url)
        editor.new()
        assert editor.turn("Look") == "end_turn"
        (read,) = editor.calls()
        assert "[PNG image, 40x30 pixels]" in read["content"][0]["content"]["text"]
        editor.seen.clear()
        editor.load(editor.session)
        assert editor.calls() == [read]
        editor.quit()


def test_a_run_outlives_its_editor_and_ends_with_its_true_reason(user, folder):
    script = [call("ask_human", question="Which colour?"), STALLS | {"repeat": True}]
    with ServerProcess(folder, script=script) as server:
        first = Editor(user, "--server", server.url)
        first.new()
        first.prompt("See", {"type": "resource", "resource": {"uri": "file:///a.py", "text": "x = 1"}})
        assert first.stop_reason() == "end_turn"
        first.quit()

        editor = Editor(user, "--server", server.url, "--reconnect-timeout", 1, elicitation={"form": {}})
        assert editor.load("missing")["error"]["code"] == -32002
        editor.load(first.session)
        assert editor.text("user_message_chunk") == "See file:///a.py\n\nfile:///a.py:\n```\nx = 1\n```"
        form = editor.asked("elicitation/create")
        assert "Which colour?" in form["params"]["message"]
        editor.send(id=form["id"], result={"action": "accept", "content": {"answer": "Blue"}})
        editor.until_text("Half an")
        assert stored(server, editor.session, "answer", "text") == ["Blue"]

        editor.prompt("Listen", {"type": "audio", "data": "", "mimeType": "audio/wav"})
        assert editor.response()["error"]["code"] == -32602
        editor.prompt("Queued")
        editor.cancel()
        assert editor.stop_reason() == "cancelled"
        assert stored(server, editor.session, "run_end", "stopReason") == ["aborted", "aborted"]

        editor.seen.clear()  # the queued run may have begun its answer before the cancel reached it
        editor.prompt("Again")
        editor.until_text("Half an")
        server.kill()
        editor.cancel()
        assert editor.stop_reason() == "cancelled" and "may still be going" in editor.text()
        editor.quit()


def test_the_background_server_works_in_the_editors_folder_and_errors_stay_errors(user):
    fails = {"failures": [{"kind": "fatal", "message": "Bad key"}]}
    user.plays(call("write", path="a", content="x"), {"text": "Cut", "finish": "length"}, fails)
    editor = Editor(user, "--approve", "all")
    editor.new()
    assert editor.turn("Go") == "max_tokens" and (user.project / "a").read_text() == "x"
    editor.prompt("More")
    assert "Bad key" in editor.response()["error"]["message"]
    assert editor.call("session/set_mode", sessionId=editor.session, modeId="x")["error"]["code"] == -32601
    assert editor.call("session/close", sessionId=editor.session)["result"] == {}
    editor.prompt("Closed")
    assert editor.response()["error"]["code"] == -32002
    editor.quit()


def test_each_hunk_is_a_diff_and_a_diff_cut_short_is_text():
    from jackline_cli._acp.content import changes  # slow to import

    diff = (
        "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n--- b\n+@@ c\n@@ -9,1 +9,1 @@\n-y\n\\ No newline at end of file\n+z\n"
    )
    hunks = [(hunk.path, hunk.old_text, hunk.new_text) for hunk in changes(diff, "/w")]
    assert hunks == [("/w/f", "a\n-- b\n", "a\n@@ c\n"), ("/w/f", "y", "z\n")]
    (cut,) = changes(diff + "\n[... the rest of the diff is not shown ...]\n", "/w")
    assert "not shown" in cut.content.text


def test_only_the_models_own_refusal_is_a_refusal(user, folder):
    script = [{"text": "No.", "finish": "refused"}, {"failures": [{"kind": "blocked", "message": "No credit"}]}]
    with ServerProcess(folder, script=script) as server:
        editor = Editor(user, "--server", server.url)
        editor.new()
        assert editor.turn("Go") == "refusal"
        editor.prompt("Something else")
        assert "No credit" in editor.response()["error"]["message"]
        editor.quit()


def test_a_load_during_a_run_shows_all_that_is_stored_in_order_before_it_answers(user, folder):
    script = [
        call("ask_human", question="Which colour?") | {"thinking": "Hm.", "text": "One."},
        call("ask_human", question="Which size?") | {"text": "Two."},
        {"thinking": "Ah.", "text": "Three."},
        {"text": "Four."},
    ]

    def story():
        words = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk")
        told = [each.get("title") or each["content"]["text"] for each in editor.updates("tool_call", *words)]
        return "".join(told)

    with ServerProcess(folder, script=script) as server, jackline.sync.connect(server.url) as client:
        session = client.create_session("s")
        run = session.prompt("Go.")
        questions = (event for event in run.events() if isinstance(event, jackline.events.Question))
        first = next(questions)
        run.steer("Steer.")
        session.answer(first.question_id, "reply", "Blue")
        next(questions)
        session.prompt("Next.")

        editor = Editor(user, "--server", server.url, elicitation={"form": {}})
        editor.load("s")
        so_far = "Go.Hm.One.ask_human Which colour?Steer.Two.ask_human Which size?"
        assert story() == so_far
        form = editor.asked("elicitation/create")
        editor.send(id=form["id"], result={"action": "accept", "content": {"answer": "Large"}})
        editor.until_text("Four.")
        assert story() == so_far + "Ah.Three.Next.Four."
        assert [each["status"] for each in editor.calls()] == ["completed", "completed"]
        editor.quit()


def test_a_verdicts_form_is_taken_back_when_the_tools_client_returns(user, folder):
    script = [call("refund", order="A1"), STALLS]
    with ServerProcess(folder, "--approve", "all", "--client-tool-lease", 0.5, script=script) as server:
        with jackline.sync.connect(server.url) as client:
            session = client.create_session("s", tools=[refund])
            session.prompt("Go")
            editor = Editor(user, "--server", server.url, elicitation={"form": {}})
            editor.load("s")
            come_back = claim_and_go_silent(session)
            form = editor.asked("elicitation/create")
            come_back()
            assert editor.asked("$/cancel_request")["params"] == {"requestId": form["id"]}
        editor.until_text("Half an")
        assert [each["status"] for each in editor.calls()] == ["completed"]
        editor.quit()
