import jax
import jax.numpy as jnp
import numpy as np
import pytest

from memejax.memetic.selectors import nearest, roulette


def distances(queries, points, order=2):
    return np.linalg.norm(queries.astype(float)[:, None] - points.astype(float)[None], order, axis=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "size", "k", "precision"), [(256, 32, 5, "float32"), (700, 70, 3, "float64"), (300, 2, 200, "float32")]
)
def test_nearest_is_exact_in_a_tight_cluster_far_from_the_origin(count, size, k, precision):
    points = (100 + 0.01 * np.random.default_rng(0).normal(size=(count, size))).astype(precision)
    with jax.enable_x64(precision == "float64"):
        found, indices = map(np.asarray, nearest(points, points, k))
    truth = distances(points, points)
    np.testing.assert_allclose(found, np.sort(truth)[:, :k], rtol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(truth, indices, axis=1), found, rtol=1e-5)
    assert all(len(set(row)) == k for row in indices)


def test_nearest_marks_missing_neighbours_and_puts_nan_last():
    found, indices = nearest([0.0], [[3.0], [1.0], [np.nan], [2.0]], 4, valid=np.array([1, 0, 1, 1], bool))
    np.testing.assert_array_equal(indices, [3, 0, 2, -1])
    np.testing.assert_array_equal(found, [2, 3, np.inf, np.inf])


def test_nearest_takes_another_distance():
    queries, points = np.split(np.random.default_rng(1).normal(size=(310, 4)).astype(np.float32), [10])
    _, indices = nearest(queries, points, 3, distance=lambda a, b: jnp.abs(a - b).sum())
    np.testing.assert_array_equal(indices, distances(queries, points, 1).argsort()[:, :3])


def test_nearest_needs_less_memory_than_a_matrix_of_distances():
    points = jax.ShapeDtypeStruct((8192, 8), jnp.float32)
    assert nearest.lower(points, points, 4).compile().memory_analysis().temp_size_in_bytes < 8192**2


@pytest.mark.parametrize(
    ("shapes", "k", "valid"), [(((2, 3), (5, 4)), 1, None), (((3,), (5, 3)), 6, None), (((3,), (5, 3)), 1, np.ones(4))]
)
def test_nearest_rejects_bad_sizes(shapes, k, valid):
    with pytest.raises(ValueError, match="must"):
        nearest(*map(np.zeros, shapes), k, valid)


@pytest.mark.parametrize(
    ("weights", "shares"),
    [
        ([1, 0, 3, 4], [1, 0, 3, 4]),
        ([0, 0, 0, 0], [1, 1, 1, 1]),
        ([np.nan, -1, 2, 6], [0, 0, 1, 3]),
        ([3e38, 3e38, 0, 1], [1, 1, 0, 0]),
        ([np.inf, 1, np.inf, 0], [1, 0, 1, 0]),
        ([1e-30, 3e-30, 0, 0], [1, 3, 0, 0]),
        (np.arange(200) % 4, np.arange(200) % 4),
    ],
)
def test_roulette_frequencies(weights, shares):
    draws = 50_000
    shares = np.array(shares) / np.sum(shares)
    counts = np.bincount(roulette(jax.random.key(0), jnp.array(weights, float), (draws,)), minlength=len(shares))
    assert (np.abs(counts - draws * shares) <= 4.5 * np.sqrt(draws * shares * (1 - shares))).all()


@pytest.mark.parametrize("shape", [(0,), (2, 2), ()])
def test_roulette_needs_a_vector(shape):
    with pytest.raises(ValueError, match="vector"):
        roulette(jax.random.key(0), jnp.ones(shape))
