from collections import Counter
from random import Random

import pytest

from .compare import compare
from .targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_is_accepted_or_gets_the_documented_error(name):
    check, sample = TARGETS[name]
    rng = Random(0)
    accepted = Counter(check(sample(rng)) for _ in range(300))
    assert min(accepted[True], accepted[False]) > 15, "the mutations should reach both outcomes"


def test_mutated_frames_get_the_verdicts_and_values_of_pi(peer):
    verdicts, differences = zip(*compare(peer, 1000, seed=1), strict=True)
    assert not list(filter(None, differences))
    assert set(verdicts) == {"accepted", "length", "encoding", "schema"}
