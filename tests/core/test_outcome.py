import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core.count import Count
from memejax.core.population import admit
from memejax.core.pytree import take


@pytest.mark.parametrize("size", [1, 7, 40, 1500])
@pytest.mark.parametrize("constrained", [False, True])
def test_order_is_feasibility_then_value(size, constrained):
    rng = np.random.default_rng(size)
    value = rng.choice([-2.5, -1e-30, 0.0, 1.0, 3.0, np.nan, np.inf, -np.inf], size)
    violation = rng.choice([0.0, 0.0, 0.5, 2.0, np.nan], size) if constrained else np.zeros(size)
    failed = ~np.isfinite(value + violation)
    keys = [(np.inf, np.inf) if bad else pair for bad, *pair in zip(failed, violation, value, strict=True)]
    keys = list(map(tuple, keys))
    expected = sorted(range(size), key=keys.__getitem__)

    score = mj.Score.of(jnp.asarray(value), jnp.asarray(violation) if constrained else None)
    assert score.order().tolist() == expected
    assert score.ranks().tolist() == np.argsort(expected).tolist()
    assert score.argbest() == expected[0]
    other = rng.permutation(size)
    assert score.beats(take(score, other)).tolist() == [keys[i] < keys[j] for i, j in enumerate(other)]


def test_of_several_newcomers_for_one_row_the_best_keeps_its_own_point():
    def population(*values):
        return mj.Population(10 * jnp.array(values)[:, None], mj.Score(jnp.array(values)))

    merged = admit(population(5.0, 1.0, 9.0), population(3.0, 2.0, 4.0, 6.0), jnp.array([0, 0, 0, 1]))
    assert merged.points[:, 0].tolist() == [20, 10, 90]
    assert merged.score.value.tolist() == [2, 1, 9]
    assert sorted(admit(population(5.0, 1.0, 9.0), population(7.0, 0.5)).score.value.tolist()) == [0.5, 1, 5]


@pytest.mark.parametrize("start", [0, 2**30 - 3, 2**31 - 3, 2**45 + 2**30 - 1])
def test_count_matches_python_integers(start):
    count = Count.of(start).add(jnp.int32(7))
    assert int(count) == start + 7
    assert start + 6 < count <= start + 7
    assert f"{count:,}" == f"{start + 7:,}"
    for gap in (-5, 0, 9, 2**30):
        assert count.until(Count.of(start + 7 + gap)) == gap
    assert count.until(Count.of(start + 2**40)) >= 2**30
