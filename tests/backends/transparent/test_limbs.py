import itertools

from hypothesis import given
from hypothesis import strategies as st

from jst.backends.transparent.lower import cheapest, split


@given(st.integers(1, 400), st.sampled_from([2, 4, 16]))
def test_the_limbs_reach_each_value_of_the_range_and_no_other(size, base):
    limbs = itertools.product(*map(range, split(size, base).sizes))
    assert {sum(x * base**i for i, x in enumerate(each)) for each in limbs} == set(range(size))


def test_a_large_table_must_be_worth_its_rows():
    assert cheapest(2**16, 10**6, set()).sizes == (2**16,)
    assert cheapest(2**16, 1000, set()).sizes == (256, 256)
    assert cheapest(2**16, 1000, {2**16}).sizes == (2**16,)
