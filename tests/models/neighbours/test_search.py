import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from distnoise.models.grid import grid_radius, on_grid
from distnoise.models.neighbours import search as neighbours
from distnoise.models.neighbours.kmeans import Atoms, first_centres, next_centres
from distnoise.models.neighbours.search import NOBODY, NeighbourIndex
from distnoise.models.points import Space


def lattice(rows, dimensions, reach, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).integers(-reach, reach + 1, (rows, dimensions)).astype(dtype)


@pytest.mark.parametrize("power", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("rows", [40, 1500])
def test_search_equals_brute_force_with_ties_going_to_the_earlier_row(power, rows):
    points, keys = lattice(rows, 3, 3, dtype=np.float64), np.arange(rows, dtype=np.uint64) // 2
    distances = cdist(points, points, "minkowski", p=power).round(9)
    distances[keys[:, None] == keys] = np.inf
    expected = np.argsort(distances, axis=1, kind="stable")[:, :7]
    found = NeighbourIndex(points, keys, power=power).search(points, 7, keys, threads=2)
    assert_array_equal(found.rows, expected)
    assert_allclose(found.distances, np.take_along_axis(distances, expected, 1), atol=1e-8)


def test_missing_neighbours_are_nobody():
    points, keys = lattice(3, 2, 9), np.array([1, 1, 2], np.uint64)
    found = NeighbourIndex(points, keys).search(points, 4, keys)
    assert found.rows[0].tolist() == [2, NOBODY, NOBODY, NOBODY]
    assert found.pick(np.array([5, 6, 7]), -9)[0].tolist() == [7, -9, -9, -9]


def test_cells_find_nearly_all_neighbours_whatever_the_batch(monkeypatch):
    points, queries = lattice(6000, 4, 200), lattice(300, 4, 200, seed=1)
    exact = NeighbourIndex(points).search(queries, 10)
    monkeypatch.setattr(neighbours, "EXACT_ROWS", 1000)
    monkeypatch.setattr(neighbours, "CELL_ROWS", 64)
    index = NeighbourIndex(points)
    found = index.search(queries, 10)
    assert np.mean(found.distances <= exact.distances[:, -1:]) > 0.97
    assert_array_equal(np.concatenate([index.search(part, 10).rows for part in np.split(queries, 100)]), found.rows)


def test_a_query_meets_a_bounded_number_of_identical_points(monkeypatch):
    met = []
    keep = neighbours._keep_nearest
    index = NeighbourIndex(np.zeros((50_000, 2), np.float32))
    monkeypatch.setattr(neighbours, "_keep_nearest", lambda terms, *rest: (met.append(terms.size), keep(terms, *rest)))
    assert index.search(np.zeros((1, 2), np.float32), 3).rows.tolist() == [[0, 1, 2]]
    assert sum(met) <= 2 * neighbours.BLOCK_ROWS


@pytest.mark.parametrize("dimensions", [1, 7, 500])
def test_grid_points_stay_within_exact_single_precision(dimensions):
    random = np.random.default_rng(0)
    space, _ = on_grid(Space(random.integers(dimensions, size=(40, 256)), random.normal(size=(40, 256)), dimensions))
    points = space.points(np.r_[random.integers(256, size=(50, 40)), [space.lengths.argmax(axis=1)]].astype(np.uint8))
    assert_array_equal(points, points.round())
    assert 0 < np.linalg.norm(points, axis=1).max() <= grid_radius(np.float32)


def test_sums_over_parts_equal_sums_over_the_whole():
    points, random = lattice(500, 3, 100), np.random.default_rng(0)
    centres = first_centres(6, 3, 30, random)
    parts = [Atoms(part, 1).sums(centres) for part in np.split(points, [17, 300])]
    for pooled, whole in zip(map(sum, zip(*parts, strict=True)), Atoms(points, 1).sums(centres), strict=True):
        assert_array_equal(pooled, whole)


def test_splitting_fills_the_clusters_that_start_empty():
    points, random = lattice(800, 1, 900), np.random.default_rng(0)
    centres = first_centres(16, 1, 100, random)
    for _ in range(6):
        centres = next_centres(*Atoms(points, 1).sums(centres), 16, 2, random)
    assert np.count_nonzero(Atoms(points, 1).sums(centres)[0]) == 16


def test_no_step_at_a_site_moves_fewer_rows_than_the_policy_allows():
    atoms, random = Atoms(lattice(203, 1, 900), 5), np.random.default_rng(0)
    left = [atoms.sums(np.array([[cut - 1], [cut + 1]], np.float32))[0][0] for cut in range(-901, 902, 3)]
    assert (left[0], left[-1]) == (0, 203)
    assert np.diff(np.unique(left)).min() >= 5
    assert not Atoms(lattice(4, 1, 9), 5).sums(first_centres(2, 1, 5, random))[0].any()
