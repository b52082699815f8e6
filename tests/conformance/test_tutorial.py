from tests.support.walkthrough import reading


def test_the_tutorial_finds_the_bug_and_then_passes(folder):
    with reading("conformance.md", folder) as reader:
        reader.follow()
    assert "server.restart.receipt" in (folder / "kit/report.html").read_text()
