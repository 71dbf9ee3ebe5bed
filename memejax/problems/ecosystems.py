"""The test beds of Potter and De Jong. Each is `minimize(bed.loss, bed.space, algorithm=bed.algorithm)`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.coevolution.cooperative import Cooperative
from memejax.coevolution.emergence import Emergence
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_one_of, require_size
from memejax.core.spaces import Bits, Box
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.ga import GA


class Testbed(NamedTuple):
    """A space, a loss, the `Cooperative` that the source runs on it, and the `rival` with one population."""

    space: Any
    loss: Callable[[Any], Array]
    algorithm: Cooperative
    rival: Algorithm | None = None


def _classic_ga(size: int, elites: int) -> GA:
    return GA(size, selection="roulette", crossover="two_point", crossover_rate=0.6, elites=elites)


def _griewank(x: Array) -> Array:
    return 1 + jnp.sum(x**2) / 4000 - jnp.prod(jnp.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


def _ackley(x: Array) -> Array:
    return 20 + np.e - 20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(x**2))) - jnp.exp(jnp.mean(jnp.cos(2 * np.pi * x)))


# The function, its variables and its bound.
CODED_FUNCTIONS: dict[str, tuple[Callable[[Array], Array], int, float]] = {
    "rastrigin": (lambda x: jnp.sum(x**2 + 3 - 3 * jnp.cos(2 * np.pi * x)), 20, 5.12),
    "schwefel": (lambda x: jnp.sum(418.9829 - x * jnp.sin(jnp.sqrt(jnp.abs(x)))), 10, 500),
    "griewank": (_griewank, 10, 600),
    "ackley": (_ackley, 30, 30),
}


def coded_function(name: str) -> Testbed:
    """A function of variables that are 16 bits each, in plain binary, with a species for each variable (1994)."""
    require_one_of("name", name, tuple(CODED_FUNCTIONS))
    function, size, bound = CODED_FUNCTIONS[name]

    def loss(bits: Array) -> Array:
        whole = (bits.reshape(size, 16) * 2 ** np.arange(15, -1, -1)[None]).sum(axis=1)
        return function(bound * (2 * whole / (2**16 - 1) - 1))

    ga = _classic_ga(100, elites=1)
    groups = np.arange(16 * size).reshape(size, 16)
    return Testbed(Bits(16 * size), loss, Cooperative(ga, groups, schedule="turns", turn=1), ga)


def niche_targets(niches: int, seed: int = 0) -> np.ndarray:
    """200 strings of 64 bits. Each niche's have ones in a block of their own, and are random elsewhere."""
    fixed = np.arange(64)[None] * niches // 64 == np.arange(200)[:, None] % niches
    return np.where(fixed, 1, np.random.default_rng(seed).integers(2, size=fixed.shape))


def schema_targets(seed: int = 0) -> np.ndarray:
    """Ten strings for each of three schemata on the same 32 places: all ones, ten ones first, and ten ones last."""
    rng = np.random.default_rng(seed)
    targets = rng.integers(2, size=(30, 64))
    places = np.sort(rng.permutation(64)[:32])
    targets[:, places] = np.repeat([np.ones(32), np.arange(32) < 10, np.arange(32) >= 22], 10, axis=0)
    return targets


def cover_shares(x: dict[str, Any], targets: Any) -> Array:
    """Each string's part of the mean, over the targets, of the best living string's equal bits."""
    agreement = (2.0 * x["strings"] - 1) @ (2.0 * targets - 1).T
    matches = (agreement + targets.shape[1]) / 2
    matches = jnp.where(x["alive"][:, None] > 0, matches, 0) if "alive" in x else matches
    is_best = matches.argmax(axis=0)[None] == np.arange(len(matches))[:, None]
    return jnp.where(is_best, matches, 0).mean(axis=1)


def string_cover(targets: Any, species: int, emergent: bool = False) -> Testbed:
    """Match a set of strings to the targets. The loss is minus the mean best match, in equal bits.

    If `emergent`, it starts with one species and `species` is the capacity. The rival is one GA on one string.
    """
    require_size("species", species)
    space: dict[str, Any] = {"strings": Box(0, 1, integer=True, shape=(species, targets.shape[1]))}
    emergence = None
    if emergent:
        space["alive"] = Bits(species)
        emergence = Emergence(
            window=5, gain=0.5, least_contribution=5.0, contribution=lambda x: cover_shares(x, targets)
        )
    ga = _classic_ga(50, elites=0)
    groups = [("strings", row) for row in range(species)]
    algorithm = Cooperative(ga, groups, schedule="turns", turn=1, refresh="evaluate", emergence=emergence)
    return Testbed(space, lambda x: -cover_shares(x, targets).sum(), algorithm, ga)


def spiral_points() -> tuple[np.ndarray, np.ndarray]:
    """The 194 points of the two spirals (Lang and Witbrock 1988), and their classes as 1 and -1."""
    step = np.arange(97)
    one = (6.5 * (104 - step) / 104)[:, None] * np.stack([np.sin(step * np.pi / 16), np.cos(step * np.pi / 16)], axis=1)
    return np.concatenate([one, -one]), np.repeat([1, -1], 97)


def cascade(x: dict[str, Any], points: Any) -> Array:
    """A cascade network's output. Each living tanh unit sees the bias, the inputs and all earlier units."""
    signals: list[Any] = [1.0, *(points.T / 2)]
    for weights, alive in zip(x["units"], x["alive"], strict=True):
        unit = alive * jnp.tanh(sum(weights[index] * signal for index, signal in enumerate(signals)))
        # The barrier keeps XLA from computing a unit again for each later one.
        signals.append(lax.optimization_barrier(unit))
    return jnp.asarray(sum(x["output"][index] * signal for index, signal in enumerate(signals)))


def two_spirals(capacity: int = 20) -> Testbed:
    """A species for the output weights, and one for each hidden unit, which is born on stagnation.

    The loss is the cross-entropy, and 0 once every point is right. It also pulls the output weights of unborn units
    to 0.2. With a larger one a newborn could only do harm, and with none it could not be told from any other.
    """
    points, classes = spiral_points()
    reach = 20.0 * (np.arange(capacity + 2)[None] < 3 + np.arange(capacity)[:, None])
    space = {"output": Box(-20, 20, shape=3 + capacity), "units": Box(-reach, reach), "alive": Bits(capacity)}

    def loss(x: dict[str, Any]) -> Array:
        margins = classes * cascade(x, points)
        unborn = (1 - x["alive"]) * (x["output"][3:] - 0.2) ** 2
        return jnp.where((margins > 0).all(), 0, jax.nn.softplus(-margins).sum() + unborn.sum())

    emergence = Emergence(window=1, gain=5.0, least_contribution=0.01)
    groups = ["output", *(("units", row) for row in range(capacity))]
    algorithm = Cooperative(CMAES(16, sigma=0.1), groups, turn=2000, fair_share=0.1, emergence=emergence)
    return Testbed(space, loss, algorithm)


def forager(rules: int = 6, episodes: int = 16, moves: int = 40) -> Testbed:
    """Two sets of rules, whose union steers an agent to food and round a hazard. The task is our own.

    The agent senses the food's bearing, the hazard's bearing and the hazard's distance. A rule is a value for each of
    those and a turn, and the nearest rule fires. The loss is the mean distance to the food, plus 5 for the share of
    the time within 0.3 of the hazard, which lies near the straight way there.
    """
    rng = np.random.default_rng(0)
    food = np.exp(2j * np.pi * rng.uniform(size=episodes)) * 1.5
    hazard = food * (rng.uniform(0.4, 0.6, episodes) + 1j * rng.uniform(-0.1, 0.1, episodes))

    def loss(x: dict[str, Any]) -> Array:
        table = jnp.concatenate([x["first"], x["second"]])

        def move(pose: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Any]:
            place, heading = pose
            to_food = (food - place) / heading
            to_hazard = (hazard - place) / heading
            senses = jnp.stack(
                [jnp.angle(to_food) / np.pi, jnp.angle(to_hazard) / np.pi, jnp.minimum(2 * abs(to_hazard) - 1, 1)], 1
            )
            fired = ((senses[:, None] - table[None, :, :3]) ** 2).sum(axis=2).argmin(axis=1)
            heading *= jnp.exp(1j * table[fired, 3])
            return (place + 0.1 * heading, heading), abs(to_food) + 5 * (abs(to_hazard) < 0.3)

        return lax.scan(move, (jnp.zeros(episodes, complex), jnp.ones(episodes, complex)), length=moves)[1].mean()

    space = dict.fromkeys(("first", "second"), Box(-1, 1, shape=(rules, 4)))
    return Testbed(space, loss, Cooperative(GA(50), "parts", schedule="turns", turn=250, refresh="evaluate"), GA(100))
