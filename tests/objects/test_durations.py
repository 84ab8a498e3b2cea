import pytest
from hypothesis import given
from hypothesis import strategies as st

from vcctl.objects import clock

UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(list(UNITS))), min_size=1, max_size=5))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(f"{count}{unit}" for count, unit in parts)
    assert clock.duration(text) == pytest.approx(sum(count * UNITS[unit] for count, unit in parts))


@given(st.integers(0, 700 * 86400))
def test_an_age_never_overstates_and_stays_close(seconds):
    assert seconds * 0.87 <= clock.duration(clock.age(seconds)) <= seconds


@given(st.integers(0, 2**32))
def test_a_stamp_reads_back(time):
    assert clock.moment(clock.stamp(time)) == time


@pytest.mark.parametrize("text", ["", "h", "-5s", "1h30", "5 m", "1w", "1e3s", "nan", "1..5s", "\u00b2"])
def test_near_misses_are_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        clock.duration(text)
