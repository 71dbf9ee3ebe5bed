"""`Memetic` with memes and selectors written here, whose behaviour is easy to predict."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.memetic.selectors import Evolvability, Memeplex, Neighbors, Pick, Roulette, Selector

PROBLEM = mj.Problem(mj.problems.sphere, [(-1, 1)] * 2)
SIZE = 8


class Walk(mj.Struct):
    point: Any
    steps: Any
    done: Any


class Shrink(mj.memes.Meme):
    """Multiplies the point by `factor` at each step, and converges after `most` of them."""

    factor: float = 0.99
    most: int = 10**6

    def window(self, task):
        return 10**6

    def init(self, task, point, radius):
        return Walk(point, jnp.int32(0), jnp.bool(False))

    def propose(self, task, state, key):
        return state.point[None], jnp.ones(1, bool)

    def hear(self, task, state, points, feedback):
        return Walk(points[0] * self.factor, state.steps + 1, state.steps + 1 >= self.most)


class Still(mj.Algorithm):
    """Evaluates a fixed population once a generation, so that all change comes from the memes."""

    def init(self, task, key, start):
        return Held(mj.Population(task.domain.sample(key, SIZE), task.unheard(SIZE)))

    def ask(self, task, state, key):
        return mj.Request(state.population.points)

    def tell(self, task, state, request, reply, key):
        return self.observe(task, state, request.points, reply, jnp.arange(SIZE))


class Held(mj.Struct):
    population: mj.Population


class Fixed(Selector):
    """Always picks the chain (1, 0), and remembers the last experience."""

    @property
    def chain_length(self):
        return 2

    def init(self, task, memes):
        return jnp.zeros((3, 2))

    def choose(self, task, memes, memory, candidates, key):
        return Pick(jnp.array([[1, 0]], jnp.int32), candidates.parents.points, jnp.array([[1, 0.5]]))

    def learn(self, task, memes, memory, experience):
        heard = jnp.concatenate([experience.before, experience.after, experience.cost])
        return jnp.where(experience.valid[0], heard, memory)


def run(algorithm, problem=PROBLEM, generations=30):
    first = mj.init(algorithm, problem, 0)
    return first, *mj.run(algorithm, problem, first, generations)


def alone(factor=0.99, most=10**6, refine=0.0, depth=10, **settings):
    return mj.Memetic(Still(), [Shrink(factor, most)], refine=refine, depth=depth, **settings)


def changed_rows(first, last):
    return (first.search.inner.population.points != last.search.inner.population.points).any(axis=1)


@pytest.mark.slow
def test_lamarckian_learning_writes_the_point_back():
    first, last, _ = run(alone())
    population = last.search.inner.population
    assert changed_rows(first, last).sum() == 1
    np.testing.assert_allclose(population.score.value, ((2 * population.points) ** 2).sum(axis=1), rtol=1e-5)


@pytest.mark.slow
def test_baldwinian_learning_writes_only_the_score():
    first, last, _ = run(alone(learning="baldwinian"))
    population = last.search.inner.population
    assert not changed_rows(first, last).any()
    assert population.score.value.min() == last.best.value < 0.01 * ((2 * population.points) ** 2).sum(axis=1).min()


def test_refine_widens_who_is_refined():
    narrow, wide = (changed_rows(*run(alone(most=5, refine=share))[:2]).sum() for share in (0.0, 1.0))
    assert (narrow, wide) == (1, SIZE)


@pytest.mark.parametrize("depth", [3, 10])
def test_a_search_goes_on_across_generations_in_turns_of_depth(depth):
    _, last, history = run(alone(depth=depth))
    assert (history.details["meme_evaluations"]["Shrink"] == depth).all()
    assert last.search.lanes.states[0].steps[0] == 30 * depth


def test_a_meme_that_has_converged_jumps_away():
    _, _, history = run(alone(factor=1.0, most=1))
    assert history.best[-1] < 0.1 * history.best[0]


@pytest.mark.slow
def test_a_chain_runs_in_order_with_its_efforts():
    _, last, _ = run(mj.Memetic(Still(), [Shrink(0.9), Shrink(0.99)], Fixed(), depth=10), generations=3)
    before, after, cost = last.search.memory
    np.testing.assert_array_equal(cost, [10, 5])
    assert before[1] == after[0]
    # Each turn's first evaluation is of the point itself.
    np.testing.assert_allclose(after / before, [0.99**18, 0.9**8], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Neighbors, Roulette, Evolvability, Memeplex])
def test_a_selector_comes_to_prefer_the_useful_meme(kind, x64):
    problem = mj.Problem(mj.problems.sphere, [(-1, 1)] * 2)
    pool = [Shrink(1.0), Shrink(0.9999), Shrink(0.98)]
    first, last, history = run(mj.Memetic(Still(), pool, kind(), depth=20), problem, generations=40)
    usage = history.details["meme_evaluations"]
    assert usage["Shrink 2"][10:].sum() > 0.8 * sum(each[10:].sum() for each in usage.values())
    assert history.details["meme_weights"]["Shrink 2"][-1] > 0.9
    assert sum(each.sum() for each in usage.values()) + 40 * SIZE == int(last.evaluations)
    chex.assert_trees_all_equal_shapes_and_dtypes(first, last)
    chex.assert_tree_all_finite(last.search)


@pytest.mark.slow
def test_retrials_can_be_turned_down():
    def wasted(retrial):
        algorithm = mj.Memetic(Still(), [Shrink(0.99), Shrink(1.0)], Roulette(retrial=retrial, optimism=0), depth=20)
        usage = run(algorithm, generations=60)[2].details["meme_evaluations"]
        return usage["Shrink 1"][5:].sum() / usage["Shrink 0"][5:].sum()

    assert wasted(0.001) < 0.01 < 0.1 < wasted(0.5)


@pytest.mark.slow
def test_evolvability_solves_a_mixed_space_with_the_default_evolver():
    space = {"bits": mj.Bits(12), "count": mj.Box(0, 20, integer=True), "real": mj.Box(-1.0, 1.0)}
    problem = mj.Problem(lambda x: x["bits"].sum() + abs(x["count"] - 7) + (x["real"] - 0.3) ** 2, space)
    pool = [mj.memes.BitClimber(), mj.memes.IntegerClimber()]
    _, last, _ = run(mj.Memetic(memes=pool, selector=Evolvability.literal()), problem)
    assert last.best.value < 1e-3
    chex.assert_tree_all_finite(jax.tree.leaves(last.search.memory))


@pytest.mark.parametrize(
    "settings", [{"refine": 2}, {"depth": 0}, {"lanes": 0}, {"learning": "darwinian"}, {"memes": []}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        mj.Memetic(**settings)


@pytest.mark.slow
@pytest.mark.parametrize("grad", [None, False])
@pytest.mark.parametrize("residuals", [1, 3])
def test_a_meme_hears_residuals_only_if_it_asks_for_them(grad, residuals):
    class Picky(mj.memes.SolisWets):
        def hear(self, task, state, points, feedback):
            assert feedback.residuals is None
            return super().hear(task, state, points, feedback)

    problem = mj.Problem(lambda x: mj.Outcome((x**2).sum(), residuals=x[:residuals]), [(-1, 1)] * 3, grad=grad)
    memes = [Picky(), mj.memes.QuasiNewton(), mj.memes.LevenbergMarquardt()]
    mj.testing.check_algorithm(mj.Memetic(mj.DE(), memes), problem, trace_only=True)
