import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj


def covering(x, sites):
    """The mean distance from each site to its nearest living post."""
    return jnp.where(x["alive"][:, None] > 0, jnp.abs(x["posts"][:, None] - sites[None]), 100).min(axis=0).mean()


def ecosystem(capacity, **settings):
    emergence = mj.Emergence(window=3, gain=0.1, least_contribution=0.5, **settings)
    return mj.Cooperative(mj.CMAES(), "each", emergence=emergence), {
        "posts": mj.Box(0, 50, shape=capacity),
        "alive": mj.Bits(capacity),
    }


def lives(capacity, sites, **settings):
    algorithm, space = ecosystem(capacity, **settings)
    problem = mj.Problem(covering, space, args=(np.array(sites, float),))
    state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 300)
    return np.asarray(history.details["alive"]).sum(axis=1), state, np.asarray(history.evaluations)


@pytest.mark.slow
def test_species_are_born_until_each_site_has_one_and_the_useless_die():
    counts, state, _ = lives(8, [5, 25, 45])
    assert counts[0] == 1
    assert counts.max() == 4
    assert state.best.value < 1e-3
    # A birth waits for a whole window without gain.
    assert np.diff(np.flatnonzero(np.diff(counts) > 0)).min() >= 3
    assert lives(8, [5, 25, 45], start=8)[0][-1] == 4


@pytest.mark.slow
def test_a_full_ecosystem_goes_on_searching():
    counts, state, evaluations = lives(2, [5, 25, 45])
    assert (counts[-50:] == 2).all()
    assert (np.diff(evaluations) > 0).all()
    assert state.best.value == pytest.approx(20 / 3, abs=1e-3)


@pytest.mark.slow
def test_a_python_objective_starts_with_one_species_too():
    algorithm, space = ecosystem(8)
    result = mj.minimize(lambda x: float(x["posts"] @ x["alive"]), space, algorithm=algorithm, jit=False, max_evals=200)
    assert result.history.details["alive"][0].tolist() == [True] + [False] * 7


@pytest.mark.slow
@pytest.mark.parametrize("x0", [None, {"posts": [8, 42, 1, 1], "alive": [1, 1, 0, 0]}])
def test_species_are_born_while_every_value_fails_and_an_x0_keeps_its_own(x0):
    def fun(x):
        distance = covering(x, np.array([5.0, 45.0]))
        return jnp.where(distance < 19, distance, jnp.inf)

    algorithm, space = ecosystem(4)
    result = mj.minimize(fun, space, x0=x0, algorithm=algorithm, max_evals=10_000)
    assert result.history.details["alive"][0].sum() == (1 if x0 is None else 2)
    assert result.fun < 1e-2


def test_the_mask_must_be_bits_of_the_space():
    with pytest.raises(ValueError, match=r"'alive': mj\.Bits"):
        mj.init(ecosystem(2)[0], mj.Problem(None, {"posts": (0, 1), "alive": (0, 1)}), 0)


@pytest.mark.slow
def test_three_schemata_draw_three_species():
    targets = mj.problems.schema_targets()
    bed = mj.problems.string_cover(targets, 6, emergent=True)
    result = mj.minimize(bed.loss, bed.space, algorithm=bed.algorithm, max_evals=30_000)
    matches = (result.x["strings"][result.x["alive"] > 0][:, None] == targets[None]).sum(axis=2)
    assert -result.fun == pytest.approx(matches.max(axis=0).mean())
    assert (mj.problems.cover_shares(result.x, targets) >= 5).sum() == 3
    assert [len(set(own)) for own in matches.argmax(axis=0).reshape(3, 10)] == [1, 1, 1]
