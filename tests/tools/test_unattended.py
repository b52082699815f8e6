"""No command waits for a person, whatever the server's environment and git's configuration name."""

import shutil

import pytest

from tests.support.programs import needs_git

CONFLICT = """
git init -qb main . && echo a >f && git add f && git commit -qm first
git checkout -qb topic && echo b >f && git commit -qam mine
git checkout -q main && echo c >f && git commit -qam theirs
git checkout -q topic; git rebase main; echo d >f; git add f
"""


@pytest.fixture(params=["environment", "configuration"])
def run(request, bench, monkeypatch):
    """Runs a command where every editor, pager and password prompt leaves a trace."""
    prompt, trace, config = (bench.root / name for name in ("prompt", "asked", "gitconfig"))
    prompt.write_text(f"#!/bin/sh\ntouch {trace}; exit 1\n")
    prompt.chmod(0o755)
    settings = "[user]\nname = A\nemail = a@example.com\n"
    if request.param == "configuration":
        settings += f"[core]\neditor = {prompt}\naskPass = {prompt}\n[sequence]\neditor = {prompt}\n"
    else:
        for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "KUBE_EDITOR", "PAGER", "BAT_PAGER"):
            monkeypatch.setenv(name, str(prompt))
    for name in ("SSH_ASKPASS", *["GIT_ASKPASS"] * (request.param == "environment")):
        monkeypatch.setenv(name, str(prompt))
    config.write_text(settings)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")

    async def run(command):
        result = await bench.call("bash", command=command)
        assert not trace.exists()
        return result

    return run


@needs_git
async def test_a_rebase_goes_on_after_a_conflict(run):
    assert "CONFLICT" in (await run(CONFLICT)).text
    result = await run("git rebase --continue && git rebase -i main && git log --format=%s")
    assert result.text.endswith("mine\ntheirs\nfirst\n[Exit status 0]")


@needs_git
async def test_a_commit_without_a_message_fails_and_a_command_can_name_its_own_editor(run):
    result = await run("git init -q . && LC_ALL=C git commit --allow-empty")
    assert result.is_error and "empty commit message" in result.text
    assert not (await run("GIT_EDITOR='echo words >' git commit --allow-empty")).is_error


@needs_git
async def test_git_asks_for_no_password(run):
    result = await run(r"printf 'protocol=https\nhost=example.invalid\n' | git credential fill")
    assert result.is_error and "terminal prompts disabled" in result.text


@pytest.mark.skipif(shutil.which("ssh-keygen") is None, reason="needs OpenSSH")
async def test_ssh_asks_for_no_passphrase(run):
    assert "passphrase" in (await run("ssh-keygen -qt ed25519 -a 1 -N words -f key && ssh-keygen -yf key")).text


async def test_other_programs_get_an_editor_and_a_pager_that_return(run):
    result = await run("${KUBE_EDITOR:-$EDITOR} f && $VISUAL f && echo page | ${BAT_PAGER:-$PAGER}")
    assert result.text == "page\n[Exit status 0]"
