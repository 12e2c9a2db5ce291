import numpy as np
import pytest
from numpy.testing import assert_array_equal

from distnoise.models import binning
from distnoise.models.binning import bin_values, edge_table, shared_bins, sketch

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_binning_is_a_sorted_search(seed):
    random = np.random.default_rng(seed)
    edges = [np.sort(random.normal(size=count)).astype(np.float32) for count in (0, 7, 254)]
    values = random.normal(size=(300, 3)).astype(np.float32)
    values[:3], values[3, 1] = np.array([[np.nan], [np.inf], [-np.inf]]), edges[1][2]
    expected = np.column_stack([np.searchsorted(own, column) + 1 for own, column in zip(edges, values.T, strict=True)])
    assert_array_equal(bin_values(values, edge_table(edges)), np.where(np.isnan(values), 0, expected))


def test_few_distinct_values_each_get_a_bin_however_they_are_split(seed):
    random = np.random.default_rng(seed)
    distinct = np.array([-3.5, 0, 0.001, 0.002, 1, 2, 1e6])
    parts = np.array_split(np.sort(random.choice(distinct, 500)), 9)
    edges, _, rows = shared_bins(*map(np.concatenate, zip(*(sketch(part, 1) for part in parts), strict=True)))
    assert_array_equal(np.searchsorted(edges, distinct), np.arange(len(distinct)))
    assert rows.sum() == 500


def test_a_sketch_hides_the_extremes_when_groups_must_be_large(seed):
    values = np.r_[np.random.default_rng(seed).normal(size=3000), 987_654.0, -123_456.0]
    points, rows = sketch(values, 5)
    assert rows.min() >= 5
    assert np.abs(points).max() < 5


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (-5, 0.5), (48.85, 0.02), (20_000, 300), (1e-6, 1e-7)])
def test_the_refined_grid_finds_a_columns_quantiles_wherever_they_lie(centre, spread, seed):
    values = np.random.default_rng(seed).normal(centre, spread, 3000)
    points, rows = _on_grid(values)
    assert (rows.sum(), bool(np.all(np.diff(points) > 0))) == (3000, True)
    assert len(points) > 100
    assert np.abs(np.sort(values).searchsorted(points) - (rows.cumsum() - rows / 2)).max() < 60


def test_the_grid_keeps_levels_apart_and_exact(seed):
    assert _on_grid(np.repeat([-1.0, 0.0, 1.0, 2.0, 3.0, 250.0], 200 + seed))[0].tolist() == [-1, 0, 1, 2, 3, 250]


def _on_grid(values):
    sketched, grid = binning.sketch(values.astype(np.float32), 5), binning.FIRST_GRID
    for parts in (8, 1):
        grid = binning.refined(grid, binning.count_in_cells(*sketched, grid), 10, parts)
    return binning.cell_points(grid, binning.count_in_cells(*sketched, grid))
