from anygfx.compute.ops.plan_cache import PlanCache


def test_a_plan_in_use_outlasts_any_number_of_new_ones():
    cache = PlanCache(most_plans=4)
    recent = cache.recent
    cache.add("used", "plan")
    cache.add("idle", "plan")
    for length in range(100):
        cache.add(length, "plan")
        assert recent.get("used") or cache.find("used")
        assert len(cache) <= 8
    assert cache.find("idle") is None
    assert cache.find(99) == "plan"


def test_plans_that_hold_memory_are_dropped_sooner():
    cache = PlanCache(most_bytes=10, bytes_of=len)
    for key in range(5):
        cache.add(key, "6bytes")
    assert [key for key in range(5) if cache.find(key)] == [3, 4]


def test_clear_forgets_both_generations():
    cache = PlanCache(most_plans=1)
    cache.add(1, "plan")
    cache.add(2, "plan")
    cache.clear()
    assert len(cache) == 0
