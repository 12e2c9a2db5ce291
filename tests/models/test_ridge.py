import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from distnoise.models import ridge

pytestmark = pytest.mark.parametrize("seed", range(3))


@pytest.mark.parametrize(("dimensions", "linear", "count"), [(9, 9, 100), (30, 30, 320), (7, 0, 11), (4, 4, 0)])
def test_ridge_predicts_a_row_alike_wherever_it_lies(seed, dimensions, linear, count):
    random = np.random.default_rng(seed)
    points, hyperplanes, weights = (
        random.standard_normal(shape, np.float32)
        for shape in ((333, dimensions), (dimensions + 1, count), (1 + linear + count, 10))
    )
    predict, order = ridge.Predictor(hyperplanes, linear, weights), random.permutation(333)[:200]
    assert_allclose(predict(points), ridge.expand(points, hyperplanes, linear) @ weights, atol=1e-3)
    assert_array_equal(predict(points)[order], predict(points[order]))
