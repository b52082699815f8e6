from tests.support.walkthrough import reading


def test_the_tutorial_pays_each_refund_once_through_two_kills(folder):
    with reading("own-agent.md", folder) as reader:
        reader.follow()
    assert len((folder / "shop/ledger.txt").read_text().splitlines()) == 2
