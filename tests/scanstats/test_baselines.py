import pytest

from scanstats.baselines import Baselines
    assert 0 < p_value(1e6, np.random.default_rng(0).gumbel(8, 1, 99)) < 1e-9


def test_a_late_count_leaves_the_baseline_as_a_timely_one_would():
    timely, late = Baselines(), Baselines()
    for period in range(6):
        timely.learn(period, {"a": 10 + 7 * (period == 2)})
        late.learn(period, {"a": 10})
    late.revise(2, "a", 7)
    late.revise(-1, "a", 99)
    assert late.expected(["a", "new"]) == pytest.approx(timely.expected(["a", "new"]))
    assert late.expected(["a", "new"])[1] > 0
