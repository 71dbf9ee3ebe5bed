import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse.csgraph

import memejax as mj
from memejax.coevolution.discovery import RDG3, GradientGrouping

SIZE = 24
BOX = mj.Box(-1, 2, shape=SIZE)


def linked(x, weights):
    return jnp.sum(x**4) + x @ weights @ x


def components(weights):

    _, labels = scipy.sparse.csgraph.connected_components(weights != 0)
    groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    return sorted(group for group in groups if len(group) > 1), sorted(group[0] for group in groups if len(group) == 1)


def found(method, fun, *args, space=BOX):
    result = mj.minimize(fun, space, args=args, algorithm=method)
    groups, packs = method.found(np.asarray(result.state.search.labels), 5)
    assert all(len(pack) <= 5 for pack in packs)
    return sorted(group.tolist() for group in groups), [int(each) for pack in packs for each in pack], result.nfev


@pytest.mark.slow
@pytest.mark.parametrize("method", [RDG3(), GradientGrouping()], ids=["RDG3", "gradients"])
def test_the_groups_are_the_connected_components_of_random_graphs(method, x64):
    rng = np.random.default_rng(0)
    for density in (0, 0.01, 0.02, 0.03, 0.05, 0.1, 1):
        weights = np.triu(rng.uniform(1, 2, (SIZE, SIZE)) * (rng.uniform(size=(SIZE, SIZE)) < density), 1)
        assert found(method, linked, weights)[:2] == components(weights)


def test_what_discovery_costs_on_a_separable_function(x64):
    assert found(RDG3(), linked, np.zeros((SIZE, SIZE)))[2] == 1 + 3 * SIZE
    assert found(GradientGrouping(), linked, np.zeros((SIZE, SIZE)))[2] == 1 + 2 * 5


@pytest.mark.slow
def test_rdg3_cuts_a_chain_and_gradients_see_a_faint_group(x64):
    chain = np.eye(SIZE, k=1)
    assert found(RDG3(most=8), linked, chain)[0] == np.arange(SIZE).reshape(3, 8).tolist()
    assert found(GradientGrouping(), lambda x: 1e20 * x[0] * x[1] + 1e-20 * x[2] * x[3])[0] == [[0, 1], [2, 3]]


def test_rdg3_sees_even_interactions_in_a_symmetric_box_and_in_float32():
    def fun(x):
        return sum(mj.problems.rosenbrock(block) for block in x.reshape(4, 6))

    assert found(RDG3(), fun, space=mj.Box(-5, 5, shape=24))[0] == np.arange(24).reshape(4, 6).tolist()


@pytest.mark.slow
def test_constraints_link_variables_and_a_failure_is_not_taken_for_separability(x64):
    space = mj.Box(0, 1, shape=4)
    assert found(RDG3(), lambda x: mj.Outcome(x.sum(), constraints=[x[1] * x[3]]), space=space)[:2] == (
        [[1, 3]],
        [0, 2],
    )
    assert found(RDG3(), lambda x: jnp.log(x).sum(), space=space)[0] == [[0, 1, 2, 3]]


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.slow
def test_minimize_discovers_within_the_budget_and_then_searches(jit, x64):
    seen = []

    def fun(x):
        seen.append(x)
        return ((x - 0.5) ** 2).sum() + 1e3 * (x[0] - x[3]) ** 2 + 1e3 * (x[3] - x[5]) ** 2

    result = mj.minimize(fun, [(-1, 2)] * 6, x0=np.ones(6), algorithm=mj.Cooperative(), max_evals=6000, jit=jit)
    assert (result.algorithm.groups, result.algorithm.separable) == (((0, 3, 5), (1, 2, 4)), 1)
    assert result.fun < 1e-10
    assert result.nfev == 6000 == result.history.evaluations[-1]
    assert len(result.history.details["species"]) == len(result.history.best)
    assert jit or (len(seen) == 6000 and np.min(seen) >= -1 and np.max(seen) <= 2)
    assert mj.minimize(fun, [(-1, 2)] * 6, algorithm=mj.Cooperative(groups="discover"), max_evals=5, jit=jit).nfev == 5
