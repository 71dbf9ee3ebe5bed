"""Any algorithm inside any wrapper keeps its behaviour, or is refused by `init`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core.plan import is_asynchronous

WRAPPERS = {
    "Restarts": mj.Restarts,
    "Islands": lambda inner: mj.Islands(inner, 2),
    "Portfolio": lambda inner: mj.Portfolio([inner, mj.GA(4)]),
    "Memetic": lambda inner: mj.Memetic(inner, [mj.memes.SolisWets()], depth=4),
    "Cooperative": lambda inner: mj.Cooperative(inner, [[0, 1]]),
    "SurrogateAssisted": lambda inner: mj.SurrogateAssisted(inner, mj.surrogates.Quadratic(), archive_size=64),
}
INNER = {
    "GA": lambda: mj.GA(8),
    "DE": lambda: mj.DE(8),
    "CMAES": mj.CMAES,
    "GrowingCMAES": lambda: mj.GrowingCMAES(max_batches=2),
    "ES": mj.ES,
    "Hopping": mj.Hopping,
    "AxisSearch": lambda: mj.AxisSearch(2),
} | {name: lambda wrap=wrap: wrap(mj.DE(8)) for name, wrap in WRAPPERS.items()}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def fenced(x):
    return mj.Outcome(jnp.sum(x**2), constraints=jnp.stack([2 - x[0] - x[1], x[0] - 4]))


FENCED = mj.Problem(fenced, [(-5, 5)] * 2)
PROGRAMS = mj.Problem(None, mj.Programs(1))


class Noted(mj.Struct):
    population: mj.Population
    constraints: jax.Array


class Listener(mj.Algorithm):
    """A user's algorithm that adds noise to its points, and notes the constraints that it has observed."""

    def init(self, task, key, start):
        return Noted(mj.Population(task.domain.sample(key, 4), task.unheard(4)), jnp.zeros(task.constraints))

    def ask(self, task, state, key):
        return mj.Request(task.domain.clip(state.population.points + mj.random.normal(key, (4, task.domain.size))))

    def tell(self, task, state, request, reply, key):
        return state

    def observe(self, task, state, points, reply, slots=None):
        if reply.constraints is None:
            return state
        return state.replace(
            constraints=state.constraints + jnp.where(reply.heard[:, None], reply.constraints, 0).sum(0)
        )


@pytest.mark.slow
@every_wrapper
@pytest.mark.parametrize("inner", INNER.values(), ids=INNER)
def test_every_pair_keeps_the_contract(wrap, inner):
    mj.testing.check_algorithm(wrap(inner()), FENCED, trace_only=True)


@pytest.mark.parametrize("name", ["Restarts", "Islands", "Portfolio", "Memetic"])
def test_a_point_that_comes_out_of_turn_arrives_once_with_its_constraints(name):
    algorithm = WRAPPERS[name](Listener())

    @jax.jit
    def observed():
        reply = mj.Reply(
            mj.Score(jnp.ones(1), jnp.ones(1)), jnp.ones(1, bool), mj.Outcome(jnp.ones(1), jnp.array([[1.0, -3.0]]))
        )
        state = mj.init(algorithm, FENCED, jax.random.key(0))
        return mj.export(
            FENCED, state.replace(search=algorithm.observe(FENCED.task, state.search, jnp.zeros((1, 2)), reply))
        )

    [noted] = [leaf for name, leaf in observed().items() if name.endswith("constraints")]
    assert noted.reshape(-1, 2).sum(axis=0).tolist() == [1, -3]


@pytest.mark.parametrize("name", ["Restarts", "Islands", "Portfolio", "Memetic", "Cooperative"])
def test_an_algorithm_for_numbers_is_refused_on_programs_wherever_it_is(name):
    algorithm = mj.Cooperative(Listener()) if name == "Cooperative" else WRAPPERS[name](Listener())
    algorithm = mj.Memetic(Listener()) if name == "Memetic" else algorithm
    for each in (Listener(), algorithm):
        with pytest.raises(ValueError, match="Listener searches only numbers"):
            mj.init(each, PROGRAMS, 0)


@pytest.mark.slow
def test_hopping_hops_inside_restarts_and_is_refused_where_it_would_not():
    def run(evolver):
        algorithm = mj.Memetic(evolver, [mj.memes.SolisWets()])
        return mj.run(algorithm, FENCED, mj.init(algorithm, FENCED, 0), 20)[1].best

    np.testing.assert_array_equal(run(mj.Restarts(mj.Hopping())), run(mj.Hopping()))
    for name in ("Islands", "Portfolio", "Cooperative"):
        with pytest.raises(ValueError, match=f"inside {name} instead"):
            run(WRAPPERS[name](mj.Hopping()))


def test_only_wrappers_that_pass_late_results_on_leave_ticks_asynchronous():
    found = {name for name, wrap in WRAPPERS.items() if is_asynchronous(wrap(mj.SurrogateAssisted()).plan(FENCED.task))}
    assert found == {"Restarts", "SurrogateAssisted"}


@pytest.mark.slow
def test_surrogates_inside_restarts_learn_the_constraints():
    def simulator(x):
        return mj.Outcome(float(np.sum(x**2)), constraints=[2 - x[0] - x[1]])

    result = mj.minimize(
        simulator, [(-5, 5)] * 2, jit=False, algorithm=mj.Restarts(mj.SurrogateAssisted()), max_evals=60
    )
    assert result.success
    assert result.fun == pytest.approx(2, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Restarts", "Islands", "Portfolio"])
def test_groups_are_found_for_a_wrapped_cooperative(name):
    def pairs(x):
        return jnp.sum((x[:3] + x[3:] - 1) ** 2 + 0.1 * x[:3] ** 2)

    result = mj.minimize(pairs, [(-5, 5)] * 6, algorithm=WRAPPERS[name](mj.Cooperative(mj.DE(8))), max_evals=2000)
    parts = jax.tree.leaves(result.algorithm, is_leaf=lambda node: isinstance(node, mj.Cooperative))
    [groups] = [part.groups for part in parts if isinstance(part, mj.Cooperative)]
    assert sorted(map(sorted, groups)) == [[0, 3], [1, 4], [2, 5]]
