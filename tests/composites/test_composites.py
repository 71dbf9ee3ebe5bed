import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core.pytree import select

PROBLEM = mj.Problem(mj.problems.sphere, [(-5, 5)] * 2)


class Kept(mj.Struct):
    population: mj.Population
    age: jax.Array


class Frozen(mj.Algorithm):
    """Evaluates the same points for ever, so that whatever changes was done by its parent."""

    centre: float = 0.0
    lifetime: int = 10**6

    def init(self, task, key, start):
        return Kept(mj.Population(self.centre + task.domain.sample(key, 4) / 10, task.unheard(4)), jnp.int32(0))

    def ask(self, task, state, key):
        return mj.Request(state.population.points)

    def tell(self, task, state, request, reply, key):
        return Kept(select(reply.heard, mj.Population(request.points, reply.score), state.population), state.age + 1)

    def summary(self, task, state):
        return mj.Summary(task, state.population, converged=state.age >= self.lifetime)


def after(algorithm, generations):
    return mj.run(algorithm, PROBLEM, mj.init(algorithm, PROBLEM, 0), generations)


@pytest.mark.slow
@pytest.mark.parametrize("topology", ["ring", "random"])
def test_islands_send_their_best_over_anothers_worst_at_the_interval(topology):
    islands = mj.Islands(Frozen(), count=3, interval=3, topology=topology)
    before, migrated = (
        np.sort(
            islands.summary(PROBLEM.task, after(islands, generations)[0].search).population.score.value.reshape(3, 4)
        )
        for generations in (2, 3)
    )
    assert len(np.unique(before)) == 12
    expected = [
        np.sort(np.hstack([before, np.roll(before[:, :1], hops, axis=0)]))[:, :4]
        for hops in ([1] if topology == "ring" else [1, 2])
    ]
    assert any(np.array_equal(migrated, option) for option in expected)


def test_each_island_takes_its_own_branches():
    class Uneven(Frozen):
        def summary(self, task, state):
            lifetime = jnp.where(state.population.points[0, 0] > 0, 2, 10**6)
            return mj.Summary(task, state.population, converged=state.age >= lifetime)

    _, history = after(mj.Islands(mj.Restarts(Uneven()), count=16, migrants=0), 40)
    restarts = history.details["restarts"][-1]
    assert restarts.min() == 0
    assert 1 < restarts.max() < 15


def test_under_step_restarts_keep_their_size_and_the_best():
    _, history = after(mj.Restarts(Frozen(lifetime=3)), 10)
    assert history.details["restarts"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3]
    assert np.diff(np.asarray(history.evaluations)).tolist() == [4] * 9
    assert (np.diff(history.best) <= 0).all()


@pytest.mark.slow
def test_minimize_doubles_the_population_up_to_the_limit():
    algorithm = mj.Restarts(mj.CMAES(6), max_doublings=2)
    result = mj.minimize(mj.problems.sphere, [(-4, 5)] * 2, algorithm=algorithm, max_evals=20_000)
    sizes = np.diff(result.history.evaluations)[:-1]
    assert list(dict.fromkeys(sizes.tolist())) == [6, 12, 24]
    assert result.algorithm.population_size == 24


def test_bipop_gives_small_runs_as_many_evaluations_as_large_ones():
    base = mj.CMAES(8)
    stages = mj.Restarts(base, "bipop").stages(PROBLEM.task, np.random.default_rng(0))
    runs = [next(stages)]
    while runs[-1].population_size < 512:
        runs.append(stages.send(100 * runs[-1].population_size))
    large = [run.population_size for run in runs[1:-1] if run.sigma == base.sigma]
    small = [run.population_size for run in runs[1:-1] if run.sigma < base.sigma]
    assert large == [16, 32, 64, 128, 256]
    assert sum(large) <= sum(small) <= sum(large) + 128


@pytest.mark.parametrize("leader", [0, 1])
def test_a_portfolio_gives_the_trailing_member_its_share(leader):
    members = [Frozen(centre=0.0 if index == leader else 0.3) for index in range(2)]
    _, history = after(mj.Portfolio(members, [0.25, 0.125]), 360)
    turns = np.bincount(history.details["member"])
    assert turns[1 - leader] / turns[leader] == pytest.approx([0.125, 0.25][leader], rel=0.1)


@pytest.mark.slow
def test_a_leader_that_no_longer_gains_goes_back_to_its_share():
    problem, shares = mj.Problem(lambda x: 0 * x[0], [(-5, 5)] * 2), []
    for patience in (np.inf, 100.0):
        algorithm = mj.Portfolio([mj.Hopping(), mj.Hopping()], (0.1, 1.0), patience=patience)
        shares.append(
            np.mean(mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 2000)[1].details["member"] == 0)
        )
    np.testing.assert_allclose(shares, [0.5, 1 / 11], atol=0.02)
