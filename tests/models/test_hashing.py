import numpy as np
import pytest
from numpy.testing import assert_array_equal

from distnoise.models import hashing
from tests.models.binned import encoded

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_equal_rows_and_only_they_hash_alike(seed):
    _, codes, _ = encoded(seed)
    codes = np.vstack([codes, codes[:50]])
    keys = hashing.hash_rows(codes, seed)
    assert_array_equal(keys[:, None] == keys, (codes[:, None] == codes).all(axis=2))
