"""The calls behind `fixtures/format-1/states` and `runs`. `facts.json` has what that release reported of each."""

import jax.numpy as jnp
import numpy as np

import memejax as mj

BOUNDS = [(-5, 5), (0, 20), (-1, 3), (-5, 5)]
SPACE = mj.Programs(1, ["add", "mul", "sub"], max_depth=3, max_nodes=9)
X = np.linspace(-1, 1, 8, dtype=np.float32)[:, None]


def valley(x):
    return jnp.sum(jnp.cumsum(x - 1) ** 2)


def pairs(x):
    return jnp.sum((x[::2] + x[1::2] - 1) ** 2 + 0.1 * x[::2] ** 2)


def fenced(x):
    return mj.Outcome(valley(x), constraints=jnp.stack([2 - x[0]]))


def fenced_in_python(x):
    return mj.Outcome(float(np.sum((x - 1) ** 2)), constraints=[2 - x[0]], aux={"first": float(x[0])})


def cubic(program):
    return jnp.mean((SPACE.evaluate(program, X) - X[:, 0] ** 3 - X[:, 0]) ** 2)


def problem_of(kind):
    return mj.Problem(cubic, SPACE) if kind is cubic else mj.Problem(kind, BOUNDS)


def memetic(selector):
    return mj.Memetic(mj.DE(8), [mj.memes.LBFGS(), mj.memes.Coordinate()], selector, depth=6)


STATES = {
    "cmaes": (mj.CMAES, valley),
    "growing": (lambda: mj.GrowingCMAES(max_batches=2), valley),
    "de": (lambda: mj.DE(8), fenced),
    "ga": (lambda: mj.GA(8), valley),
    "es": (mj.ES, valley),
    "pipe": (lambda: mj.PIPE(8), cubic),
    "roulette": (lambda: memetic(mj.selectors.Roulette()), valley),
    "neighbors": (lambda: memetic(mj.selectors.Neighbors()), valley),
    "hopping": (lambda: mj.Memetic(mj.Restarts(mj.Hopping()), [mj.memes.BFGS()]), valley),
    "composite": (lambda: mj.Portfolio([mj.Islands(mj.DE(4), 2), mj.Restarts(), mj.AxisSearch(2)]), valley),
    "cooperative": (lambda: mj.Cooperative(mj.CMAES(), [[0, 3], [1, 2]], turn=12), valley),
    "surrogates": (lambda: mj.SurrogateAssisted(neighbors=16, archive_size=32), fenced),
}
RUNS = {
    "restarts": (valley, BOUNDS, {"algorithm": mj.Restarts(), "max_evals": 3000}),
    "groups": (pairs, [(-5, 5)] * 8, {"algorithm": mj.Cooperative(mj.CMAES(), "discover"), "max_evals": 600}),
    "nested": (pairs, [(-5, 5)] * 8, {"algorithm": mj.Restarts(mj.Cooperative(mj.DE(8))), "max_evals": 600}),
    "costly": (fenced_in_python, BOUNDS, {"jit": False, "max_evals": 20}),
}
