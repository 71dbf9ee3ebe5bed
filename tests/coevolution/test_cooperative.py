import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

BOX = mj.Box(-5, 5, shape=5)
CENTRE = np.array([1.0, -2, 3, 0.5, -1])
GROUPS = [[0, 3], [1, 4], [2]]


def bowl(x):
    return jnp.sum((x - CENTRE) ** 2) + 0.3 * ((x - CENTRE).sum()) ** 2


SETTINGS = {
    "by gain": {"algorithm": mj.DE(12), "groups": GROUPS},
    "evaluated again": {"algorithm": mj.GA(), "groups": "each", "refresh": "evaluate", "schedule": "turns"},
    "together": {"algorithm": mj.CMAES(), "groups": GROUPS, "schedule": "together"},
    "best and random": {"algorithm": mj.DE(12), "groups": GROUPS, "collaboration": "best_and_random"},
    "five variables in random groups of two": {
        "algorithm": mj.Memetic(mj.Hopping(1), [mj.memes.BFGS()]),
        "group_size": 2,
    },
    "an algorithm for each": {"algorithm": [mj.CMAES(), mj.Hopping(), mj.Hopping()], "groups": GROUPS},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SETTINGS)
def test_it_converges_and_its_collaboration_is_the_best_point(name):
    algorithm = mj.Cooperative(**SETTINGS[name])
    problem = mj.Problem(bowl, BOX)
    start = mj.init(algorithm, problem, 0)
    state, history = mj.run(algorithm, problem, start, 200)
    np.testing.assert_allclose(state.best.x, CENTRE, atol=5e-3)
    assert state.search.context.score.value == state.best.value == history.best[-1]
    assert bowl(problem.domain.decode(state.search.context.points)) == pytest.approx(
        float(state.best.value), rel=1e-2, abs=1e-10
    )
    chex.assert_tree_all_finite(state)
    chex.assert_trees_all_equal_shapes_and_dtypes(start, state)


def batches(algorithm, count):
    problem = mj.Problem(None, BOX)
    state = mj.init(algorithm, problem, 0)
    for _ in range(count):
        query, state = mj.ask(algorithm, problem, state)
        x = np.asarray(query.x)
        yield x[np.asarray(query.live)], np.asarray(state.best.x)
        state = mj.tell(algorithm, problem, state, query, ((x - CENTRE[None]) ** 2).sum(axis=1))


def test_species_take_turns_beside_the_best_of_the_others():
    _, *turns = batches(mj.Cooperative(mj.GA(8), GROUPS, schedule="turns", turn=1), 10)
    for number, (x, best) in enumerate(turns):
        assert len(x) == 8
        assert np.flatnonzero((x != best).any(axis=0)).tolist() == GROUPS[number % 3]


@pytest.mark.slow
def test_a_random_collaboration_has_the_same_individual_and_other_partners():
    algorithm = mj.Cooperative(mj.GA(8), GROUPS, schedule="turns", turn=1, collaboration="best_and_random")
    *_, (x, best) = batches(algorithm, 8)
    np.testing.assert_array_equal(x[:8, GROUPS[0]], x[8:, GROUPS[0]])
    assert (x[:8, [1, 2, 4]] == best[[1, 2, 4]]).all()
    assert (x[8:, [1, 2, 4]] != best[[1, 2, 4]]).any()


@pytest.mark.slow
def test_the_species_that_gains_gets_most_turns_and_none_is_starved():
    algorithm = mj.Cooperative(mj.Hopping(256), np.arange(400).reshape(4, -1), turn=1, fair_share=0.2)
    problem = mj.Problem(lambda x: jnp.sum(x[200:300] ** 2), mj.Box(-1, 1, shape=400), grad=False)
    turns = np.bincount(mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 120)[1].details["species"])
    assert turns[2] > 80
    assert turns.min() >= 5


@pytest.mark.slow
def test_a_step_is_short_however_long_a_turn_is():
    algorithm = mj.Cooperative(mj.Hopping(10), GROUPS, turn=1000, schedule="turns")
    problem = mj.Problem(bowl, BOX)
    _, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 11)
    assert np.diff(history.evaluations).tolist() == [260] * 10
    assert history.details["species"].tolist() == [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]


@pytest.mark.slow
def test_random_groups_change_and_always_cover_the_variables():
    algorithm = mj.Cooperative(mj.Hopping(), group_size=2, regroup_after=1)
    problem = mj.Problem(bowl, BOX)
    state = mj.init(algorithm, problem, 0)
    drawn = set()
    for _ in range(20):
        state, _ = mj.step(algorithm, problem, state)
        indices = np.asarray(state.search.species[0].indices)
        assert sorted(indices.ravel()) == [0, 1, 2, 3, 4, 5]
        drawn.add(frozenset(map(frozenset, indices.tolist())))
    assert len(drawn) > 3


@pytest.mark.slow
def test_the_code_does_not_grow_with_the_species_and_runs_under_vmap_and_islands():
    def lines(size):
        algorithm = mj.Cooperative(mj.DE(), "each")
        problem = mj.Problem(mj.problems.sphere, mj.Box(-1, 1, shape=size))
        return (
            mj.step.lower(algorithm, problem, jax.eval_shape(mj.init, algorithm, problem, jax.random.key(0)))
            .as_text()
            .count("\n")
        )

    assert lines(400) == pytest.approx(lines(40), rel=0.02)
    algorithm = mj.Islands(mj.Cooperative(mj.Hopping(), GROUPS), count=2, interval=5)
    problem = mj.Problem(bowl, BOX)
    values = jax.vmap(lambda key: mj.run(algorithm, problem, mj.init(algorithm, problem, key), 60)[0].best.value)
    assert values(jax.random.split(jax.random.key(0), 2)).max() < 1e-3


@pytest.mark.slow
def test_species_of_programs_bits_and_reals():
    programs = mj.Programs(1, ["add", "mul"], constants=None, max_depth=3)
    X = np.linspace(-1, 2, 9)[:, None]

    def fun(x):
        misfit = jnp.mean((programs.evaluate(x["f"], X) - X[:, 0] ** 2 - X[:, 0]) ** 2)
        return misfit + jnp.sum(1 - x["on"]) + (x["a"] - 0.3) ** 2

    algorithm = mj.Cooperative([mj.PIPE(), mj.GA(), mj.CMAES()], ["f", "on", "a"])
    x = mj.minimize(
        fun, {"f": programs, "on": mj.Bits(6), "a": (0, 1)}, algorithm=algorithm, target=1e-8, max_evals=10**5
    ).x
    assert (programs.evaluate(x["f"], [3]), x["on"].sum(), x["a"]) == pytest.approx((12, 6, 0.3), abs=1e-3)


@pytest.mark.slow
def test_noise_and_constraints():
    def noisy(x, key):
        return bowl(x) + jax.random.normal(key)

    settings = {"algorithm": mj.Cooperative(groups=GROUPS), "noisy": True, "max_evals": 40_000}
    assert np.median([bowl(mj.minimize(noisy, BOX, seed=seed, **settings).x) for seed in range(5)]) < 0.3
    limited = mj.minimize(
        lambda x: mj.Outcome(x @ x, constraints=1 - x), BOX, algorithm=mj.Cooperative(groups=GROUPS), max_evals=40_000
    )
    assert limited.success
    np.testing.assert_allclose(limited.x, 1, atol=1e-3)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([[0, 1], [1, 2, 3, 4]], r"x\['a'\]\[1\] is in more than one group"),
        (["a", [("b", 0), ("b", 0)]], r"x\['b'\]\[0\] is in more than one"),
        (["a", ("b", 0)], r"x\['b'\]\[1\] is in no group"),
        (["a", []], r"x\['b'\]\[0\] is in no group, and group 1 is empty"),
        (["a", [], "b"], "group 1 is empty"),
        ([[0, 1, 2, 3, 4, 5]], "variable 5"),
        (["a", "c"], "'c', which is not a key"),
        (["a", ("b", 2)], "no such row"),
        ([[0.5]], "indices or the keys"),
        ("pairs", "groups must be one of"),
        ("discover", "only by minimize"),
    ],
)
def test_bad_groups_are_named(groups, message):
    problem = mj.Problem(None, {"a": mj.Box(0, 1, shape=3), "b": mj.Bits(2)})
    with pytest.raises((TypeError, ValueError), match=message):
        mj.init(mj.Cooperative(groups=groups), problem, 0)
