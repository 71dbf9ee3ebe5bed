import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.problems import mazes

SPACE = mj.Programs(2, ["add", "sub", "mul", "div", "sin"], max_depth=4, max_nodes=16)
X = np.random.default_rng(0).uniform(-2, 2, (24, 2))


def error(program, y):
    return jnp.mean((SPACE.evaluate(program, X) - y) ** 2)


def residuals(program, y):
    difference = SPACE.evaluate(program, X) - y
    return mj.Outcome(jnp.mean(difference**2), residuals=difference)


ALGORITHMS = {
    "default": None,
    "PIPE": mj.PIPE(),
    "dependent": mj.PIPE(dependent=True),
    "GA": mj.GA(),
    "Hopping": mj.Hopping(32),
    "Islands(Memetic(PIPE))": mj.Islands(
        mj.Memetic(mj.PIPE(), [mj.memes.TreeEdits()], mj.selectors.Neighbors()), count=2
    ),
    "Evolvability": mj.Memetic(
        mj.GA(), [mj.memes.TreeEdits("wrap"), mj.memes.TreeEdits("graft")], mj.selectors.Evolvability()
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_formula_is_recovered_from_valid_programs(name, oracle):
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 0])
    result = mj.minimize(error, SPACE, args=(y,), algorithm=ALGORITHMS[name], max_evals=2_000_000, target=1e-10)
    assert result.success
    fresh = np.random.default_rng(1).uniform(-2, 2, (9, 2))
    np.testing.assert_allclose(
        oracle.values([result.x], fresh)[0, :, 0], fresh[:, 0] * fresh[:, 1] + np.sin(fresh[:, 0]), atol=1e-4
    )
    population = jax.device_get(result.algorithm.summary(mj.Problem(None, SPACE).task, result.state.search).population)
    assert all(oracle.trees(program) for program in SPACE.unravel(population.points))
    chex.assert_tree_all_finite(result.state)


@pytest.mark.slow
def test_a_python_objective_gets_programs_and_ties_go_to_the_smaller(oracle):
    seen = []

    def fun(program):
        seen.append(program)
        return float(np.abs(oracle.values([program], X)[0, :, 0] - X[:, 1]).max() > 1e-9)

    result = mj.minimize(fun, SPACE, x0="x1 * 1 + 0", algorithm=mj.PIPE(), max_evals=500, jit=False)
    assert (str(seen[0]), str(result.x), len(seen)) == ("x1 * 1.0 + 0.0", "x1", 500)
    assert str(SPACE.unravel(result.state.search.elite.points)) == "x1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("elite", "best", "closeness"), [(1.0, 4.0, 0.25), (2.0, 1.0, 1.0), (-1.0, 2.0, 0.25), (1.0, np.nan, 0.0)]
)
def test_a_generation_raises_its_best_program_to_the_published_target(elite, best, closeness):
    algorithm, problem = mj.PIPE.literal(mutation_rate=0.0, elitist_rate=0.0), mj.Problem(None, SPACE)
    state = mj.init(algorithm, problem, 0)
    for value in (elite, best):
        query, state = mj.ask(algorithm, problem, state)
        chosen = int(query.x.size.argmax())
        before = np.exp(state.search.prototype.log_probability(query.x[chosen]))
        state = mj.tell(algorithm, problem, state, query, np.where(np.arange(10) == chosen, value, value + 1))
    after = np.exp(state.search.prototype.log_probability(query.x[chosen]))
    assert after == pytest.approx(before + (1 - before) * 0.01 * closeness, rel=0.08)


@pytest.mark.slow
def test_elitist_steps_teach_the_elite_for_free_and_lead_to_pruning():
    algorithm = mj.PIPE.literal(elitist_rate=0.99, mutation_rate=0.0)
    problem = mj.Problem(error, SPACE, args=(X[:, 0],))
    start = mj.init(algorithm, problem, 0)
    uneven = start.search.prototype.toward(start.search.prototype.path(SPACE.parse("sin(x1)")), 0.01, 0.001)
    state, _ = mj.run(algorithm, problem, start.replace(search=start.search.replace(prototype=uneven)), 60)
    assert (int(state.evaluations), str(state.best.x)) == (600, "x0")
    assert state.search.prototype.log_probability(state.best.x) > -1e-6
    np.testing.assert_array_equal(state.search.prototype.probabilities[1:], start.search.prototype.probabilities[1:])


def refined(meme, fun, formula, y, **settings):
    algorithm = mj.Memetic(mj.PIPE(1), [meme])
    return mj.minimize(fun, SPACE, x0=formula, args=(y,), algorithm=algorithm, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fun", "grad", "budget"), [(residuals, True, 30), (residuals, False, 150), (error, True, 100), (error, False, 400)]
)
def test_constants_are_fitted(fun, grad, budget):
    y = 3.7 * np.sin(1.3 * X[:, 0]) - 0.4
    result = refined(mj.memes.FitConstants(), fun, "2 * sin(1 * x0) + 0", y, grad=grad, max_evals=budget, target=1e-9)
    np.testing.assert_allclose(result.x.constants[result.x.symbols == 0], [3.7, 1.3, -0.4], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "simple"),
    [("(x0 + (x1 - x1)) * (x1 / x1) + sin(0)", "x0"), ("x0 * ((1 + 2) * 0.5) + 0 * sin(x1)", "x0 * 1.5")],
)
def test_simplification(formula, simple):
    y = SPACE.evaluate(SPACE.parse(formula), X)
    assert str(refined(mj.memes.Simplify(), error, formula, y, max_evals=150).x) == simple


@pytest.mark.slow
def test_a_program_beside_numbers():
    def fun(point):
        return error(point["f"], X[:, 0] * X[:, 1]) + (point["a"] - 0.3) ** 2 + jnp.abs(point["n"] - 4)

    space = {"a": (0, 1), "f": SPACE, "n": mj.Box(0, 9, integer=True)}
    algorithm = mj.Memetic(mj.GA(), [mj.memes.TreeEdits(), mj.memes.SolisWets()])
    x = mj.minimize(fun, space, algorithm=algorithm, target=1e-7, max_evals=10**6).x
    assert (x["a"], x["n"], SPACE.evaluate(x["f"], [3, 5])) == pytest.approx((0.3, 4, 15), rel=1e-2)


@pytest.mark.parametrize(("algorithm", "space"), [(mj.DE(), SPACE), (mj.CMAES(), SPACE), (mj.PIPE(), [(0, 1)])])
def test_an_algorithm_that_does_not_fit_the_space_says_what_would(algorithm, space):
    with pytest.raises(ValueError, match=r"mj\.GA"):
        mj.init(algorithm, mj.Problem(None, space), 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "solution", "wrong", "loss"),
    [
        (mj.problems.parity(), "sin(pi * (x0 + x1 + x2 + x3 + x4 + x5 - 0.5))", "x0 - 0.5", 32),
        (mj.problems.multiplexer(), "(1-a1) * ((1-a0)*d0 + a0*d1) + a1 * ((1-a0)*d2 + a0*d3) - 0.5", "d0 - 0.5", 24),
        (
            mj.problems.regression_curve(),
            "x**3 * exp(-x) * cos(x) * sin(x) * (sin(x)**2 * cos(x) - 1)",
            "exp(999)",
            np.inf,
        ),
        (mj.problems.maze(), "if(south, if(east + m0, 2, -0.5), 0.5), if(south, east + m0, 0)", "-0.5, 0", 12),
    ],
    ids=["parity", "multiplexer", "curve", "maze"],
)
def test_the_papers_tasks_score_known_programs(task, solution, wrong, loss):
    assert task.loss(task.space.parse(solution)) < 1e-4
    assert task.loss(task.space.parse(wrong)) == loss


def test_no_policy_without_memory_solves_the_maze():
    leads, distance, start = mazes.cells()
    _, views = np.unique(leads == np.arange(len(leads))[:, None], axis=0, return_inverse=True)
    policies = np.array(list(itertools.product(range(4), repeat=views.max() + 1)))
    cells, nearest = np.full(len(policies), start), distance[start]
    for _ in leads:
        cells = leads[cells, policies[np.arange(len(policies)), views[cells]]]
        nearest = min(nearest, distance[cells].min())
    assert 0 < nearest < distance[start]
