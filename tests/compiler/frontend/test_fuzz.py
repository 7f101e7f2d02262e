from collections import Counter

import pytest

from tests.compiler.frontend.fuzz import attempt


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_only_definition_errors_escape():
    outcomes = Counter(map(attempt, range(1200)))
    assert min(outcomes["accepted"], outcomes["refused"]) > 300
