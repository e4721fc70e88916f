from tensmith.hal.retention import ALWAYS_KEPT_BYTES, Retention

SMALL, MEDIUM, LARGE = 100, 2 * ALWAYS_KEPT_BYTES, 20 * ALWAYS_KEPT_BYTES


def test_a_peak_that_keeps_coming_back_is_kept():
    has_passed = Retention().has_peak_passed
    drops = [sum(map(has_passed, [LARGE, *[SMALL] * 20])) for _ in range(5)]
    assert drops == [1, 0, 0, 0, 0]
    assert sum(map(has_passed, [SMALL] * 1000)) == 1


def test_a_peak_gives_way_to_a_lower_one():
    has_passed = Retention().has_peak_passed
    assert [*map(has_passed, [LARGE, MEDIUM, MEDIUM, SMALL])] == [False, True, False, False]
