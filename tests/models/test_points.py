import numpy as np
import pytest
from numpy.testing import assert_allclose

from distnoise.models.points import Space
from tests.models.binned import encoded

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_points_add_up_their_codes_moves(seed):
    random, codes, _ = encoded(seed)
    space = Space(random.integers(7, size=(4, 256)), random.normal(size=(4, 256)), 7)
    moves = [np.eye(7)[space.axes[f, codes[:, f]]] * space.lengths[f, codes[:, f], None] for f in range(4)]
    assert_allclose(space.points(codes), np.sum(moves, axis=0), atol=1e-5)
