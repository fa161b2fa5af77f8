import pytest
from sampling import covering_sample


def test_a_sample_has_every_value_in_the_fewest_cases():
    cases = [{"chip": chip, "size": size} for chip in "abcd" for size in (1, 2, 3)]
    sample = [cases[place] for place in covering_sample(cases)]
    assert len(sample) == 4
    assert {case["chip"] for case in sample} == set("abcd")
    assert {case["size"] for case in sample} == {1, 2, 3}


@pytest.mark.sampled
@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("column", [0, 1])
def test_only_the_cases_outside_the_sample_are_slow(request, row, column):
    assert bool(request.node.get_closest_marker("slow")) == (row != column)
