import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build
from vcctl.objects import quantity, resources

SCALES = {
    "": 1,
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 1000),
    "e2": 100,
    "E-2": Fraction(1, 100),
}
SCALES |= {suffix: 1000**power for power, suffix in enumerate("kMGTPE", 1)}
SCALES |= {f"{suffix}i": 1024**power for power, suffix in enumerate("KMGTPE", 1)}


@given(st.from_regex(r"[0-9]{1,9}(\.[0-9]{0,6})?|\.[0-9]{1,6}", fullmatch=True), st.sampled_from(list(SCALES)))
def test_parsing_is_exact_and_rounds_up(number, suffix):
    assert quantity.parse(number + suffix) == math.ceil(Fraction(number) * SCALES[suffix] * 1000)


@given(st.sampled_from(["cpu", "memory", build.GPU]), st.integers(0, 2**50), st.sampled_from([1, 1000, 1024000]))
def test_what_is_rendered_parses_back(resource, count, step):
    assert quantity.parse(quantity.render(resource, count * step)) == count * step


@given(st.text("0123456789.+-eEKMimn _", max_size=8) | st.floats())
def test_anything_else_is_a_value_error(text):
    try:
        amount = quantity.parse(text)
    except ValueError as error:
        assert "is not a quantity" in str(error)
    else:
        assert isinstance(amount, int) and any(map(str.isdigit, str(text)))


@pytest.mark.parametrize("text", ["", ".", "Gi", "1GB", "1gi", "1K", "1 Gi", "1,5", "0x10", "1e999999", "\u0663"])
def test_near_misses_are_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        quantity.parse(text)


def test_the_api_server_reads_them_alike(cluster):
    written = ["0.1", "1500m", "1.5Gi", "1e3", "12E-1", "0.0001", "1234567n", "+2k", "5.", "0.3Ki"]
    capacity = {f"r{n}.kubernetes.io/x": text for n, text in enumerate(written)}
    stored = cluster.create(build.obj("Node", "n", status={"capacity": capacity}))["status"]["capacity"]
    assert stored != capacity
    assert quantity.amounts(stored) == quantity.amounts(capacity)


@pytest.mark.parametrize(
    ("resource", "amount", "down", "up"),
    [
        ("nvidia.com/gpu", 72_888, "72.8 GPUs", "72.9 GPUs"),
        ("cpu", 1_001, "1 core", "1.1 cores"),
        ("cpu", 1_250, "1.25 cores", "1.25 cores"),
        ("cpu", 1, "0.001 cores", "0.001 cores"),
        ("memory", ((8 << 30) + 1) * 1000, "8Gi of memory", "8.1Gi of memory"),
    ],
)
def test_rounding_never_hides_a_shortage(resource, amount, down, up):
    assert [resources.phrase(resource, amount, way) for way in (math.floor, math.ceil)] == [down, up]
