import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from distnoise.models.lanes import (
    as_bits,
    count_bits,
    first_bit,
    lane,
    lane_max,
    lane_min,
    lane_sum,
    load,
    plus_product,
    scaled,
    store,
    where,
    widened,
)


@numba.njit
def on_bytes(both, out):
    one, other = load(both, 0, 32), load(both, 32, 32)
    store(out, 0, where(one < other, one - other, 7))
    store(out, 32, scaled(one, other))
    store(out, 64, (one + 200 >> 2) & other)
    bits = as_bits(other <= one)
    return count_bits(bits), first_bit(bits), lane(widened(one, np.uint16) * 200, 5)


@numba.njit
def on_floats(both, out):
    one, other = load(both, 0, 8), load(both, 8, 8)
    store(out, 0, plus_product(one, other, 3) / 4)
    return lane_sum(one), lane_min(one), lane_max(one)


@pytest.mark.parametrize("seed", range(5))
def test_vectors_compute_what_numpy_does(seed):
    random = np.random.default_rng(seed)
    (one, other), out = (both := random.integers(256, size=(2, 32), dtype=np.uint8)), np.zeros((3, 32), np.uint8)
    assert on_bytes(both, out) == (np.sum(other <= one), np.argmax(other <= one), int(one[5]) * 200)
    expected = [np.where(one < other, one - other, 7), one.astype(int) * other // 256, (one + 200 >> 2) & other]
    assert_array_equal(out, expected)
    (one, other), out = (both := random.integers(-99, 99, (2, 8)).astype(np.float32)), np.zeros(8, np.float32)
    assert on_floats(both, out) == (one.sum(), one.min(), one.max())
    assert_array_equal(out, (one + 3 * other) / 4)


@pytest.mark.parametrize("at", [-1, 3])
def test_checked_code_refuses_a_vector_that_reaches_past_its_array(at):
    total = numba.njit(boundscheck=True)(lambda floats, at: lane_sum(load(floats, at, 8)))
    assert total(np.ones(10, np.float32), 2) == 8
    with pytest.raises(IndexError):
        total(np.ones(10, np.float32), at)
