"""Test beds for cooperative coevolution, after Potter and De Jong."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.coevolution.cooperative import Cooperative
from memejax.coevolution.emergence import Emergence
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_one_of, require_size
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.ga import GA
from memejax.spaces.box import Box
from memejax.spaces.choice import Bits

_BITS_PER_VARIABLE = 16
_STRING_BITS = 64
_NUM_NICHE_TARGETS = 200
_POINTS_PER_SPIRAL = 97

# A unit of a cascade network sees the bias and the two inputs, and then the earlier units.
_NETWORK_INPUTS = 3
_MAX_WEIGHT = 20.0
_UNBORN_WEIGHT = 0.2

_FOOD_DISTANCE = 1.5
_STRIDE = 0.1
_HAZARD_RADIUS = 0.3
_HAZARD_PENALTY = 5


class Testbed(NamedTuple):
    """A problem with an algorithm for it. Run it as `minimize(bed.loss, bed.space, algorithm=bed.algorithm)`.

    Attributes:
        space: One space, or a dict of them.
        loss: A JAX function from a point of that space to a number.
        algorithm: The `Cooperative` that the source runs on it.
        rival: An algorithm with one population, to compare that with.

    Example:
        >>> import memejax as mj
        >>> bed = mj.problems.coded_function("rastrigin")
        >>> type(bed.algorithm).__name__, type(bed.rival).__name__
        ('Cooperative', 'GA')
    """

    space: Bits | Mapping[str, Box | Bits]
    loss: Callable[..., Array]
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
    """A function of variables that are 16 bits each, in plain binary, with a species for each variable.

    From Potter and De Jong (1994).

    Args:
        name: "rastrigin" (20 variables), "schwefel" (10), "griewank" (10) or "ackley" (30).

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> bed = mj.problems.coded_function("griewank")
        >>> round(float(bed.loss(jnp.zeros(160, int))))  # each variable is -600
        901
    """
    require_one_of("name", name, tuple(CODED_FUNCTIONS))
    function, size, bound = CODED_FUNCTIONS[name]

    num_bits = _BITS_PER_VARIABLE * size
    place_values = 2 ** np.arange(_BITS_PER_VARIABLE)[::-1]

    def loss(bits: Array) -> Array:
        integers = (bits.reshape(size, _BITS_PER_VARIABLE) * place_values[None]).sum(axis=1)
        return function(bound * (2 * integers / (2**_BITS_PER_VARIABLE - 1) - 1))

    ga = _classic_ga(100, elites=1)
    groups = np.arange(num_bits).reshape(size, _BITS_PER_VARIABLE)
    algorithm = Cooperative(ga, groups, schedule="turns", turn=1)
    return Testbed(space=Bits(num_bits), loss=loss, algorithm=algorithm, rival=ga)


def niche_targets(niches: int, seed: int = 0) -> np.ndarray:
    """Targets for `string_cover`: 200 strings of 64 bits, of shape [200, 64].

    Each niche's strings have ones in a block of their own, and are random elsewhere.

    Args:
        niches: The number of niches. The strings belong to each in turn.
        seed: Of the random bits.

    Example:
        >>> import memejax as mj
        >>> targets = mj.problems.niche_targets(2)
        >>> int(targets[0, :32].sum()), int(targets[1, 32:].sum())
        (32, 32)
    """
    niche_of_bit = np.arange(_STRING_BITS) * niches // _STRING_BITS
    niche_of_string = np.arange(_NUM_NICHE_TARGETS) % niches
    fixed = niche_of_bit[None] == niche_of_string[:, None]
    return np.where(fixed, 1, np.random.default_rng(seed).integers(2, size=fixed.shape))


def schema_targets(seed: int = 0) -> np.ndarray:
    """Targets for `string_cover`: ten strings of 64 bits for each of three schemata, of shape [30, 64].

    The schemata fix the same 32 places: to all ones, to ten ones first, and to ten ones last.

    Args:
        seed: Of those places, and of the other bits.

    Example:
        >>> import memejax as mj
        >>> mj.problems.schema_targets().shape
        (30, 64)
    """
    rng = np.random.default_rng(seed)
    targets = rng.integers(2, size=(30, _STRING_BITS))
    places = np.sort(rng.permutation(_STRING_BITS)[:32])
    targets[:, places] = np.repeat([np.ones(32), np.arange(32) < 10, np.arange(32) >= 22], 10, axis=0)
    return targets


def cover_shares(x: Mapping[str, Array], targets: np.ndarray | Array) -> Array:
    """Each string's part of the mean, over the targets, of the best living string's equal bits. Of shape [species].

    Args:
        x: A point of `string_cover`: "strings" of shape [species, bits], and perhaps "alive" of shape [species].
        targets: Zeros and ones, of shape [targets, bits].

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> targets = jnp.array([[1, 1, 1, 1], [0, 0, 0, 0]])
        >>> strings = jnp.array([[1, 1, 1, 1], [0, 0, 0, 1]])
        >>> mj.problems.cover_shares({"strings": strings}, targets).tolist()
        [2.0, 1.5]
    """
    agreement = (2.0 * x["strings"] - 1) @ (2.0 * targets - 1).T
    matches = (agreement + targets.shape[1]) / 2
    if "alive" in x:
        matches = jnp.where(x["alive"][:, None] > 0, matches, 0)
    is_best = matches.argmax(axis=0)[None] == np.arange(len(matches))[:, None]
    return jnp.where(is_best, matches, 0).mean(axis=1)


def string_cover(targets: np.ndarray | Array, species: int, emergent: bool = False) -> Testbed:
    """Match a set of strings to the targets, after Potter and De Jong.

    The loss is minus the mean best match, in equal bits. The rival is one GA on one string.

    Args:
        targets: Zeros and ones, of shape [targets, bits], as from `niche_targets` or `schema_targets`.
        species: The number of strings.
        emergent: Start with one species, and let others be born. `species` is then the capacity.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> targets = jnp.array([[1, 1, 1, 1], [0, 0, 0, 0]])
        >>> bed = mj.problems.string_cover(targets, species=2)
        >>> float(bed.loss({"strings": targets}))
        -4.0
    """
    require_size("species", species)
    space: dict[str, Box | Bits] = {"strings": Box(0, 1, integer=True, shape=(species, targets.shape[1]))}
    emergence = None
    if emergent:
        space["alive"] = Bits(species)
        emergence = Emergence(
            window=5, gain=0.5, least_contribution=5.0, contribution=lambda x: cover_shares(x, targets)
        )
    ga = _classic_ga(50, elites=0)
    groups = [("strings", row) for row in range(species)]
    algorithm = Cooperative(ga, groups, schedule="turns", turn=1, refresh="evaluate", emergence=emergence)
    return Testbed(space=space, loss=lambda x: -cover_shares(x, targets).sum(), algorithm=algorithm, rival=ga)


def spiral_points() -> tuple[np.ndarray, np.ndarray]:
    """The two spirals of Lang and Witbrock (1988): points of shape [194, 2], and their classes as 1 and -1.

    Example:
        >>> import memejax as mj
        >>> points, classes = mj.problems.spiral_points()
        >>> points[0].tolist(), int(classes[0])
        ([0.0, 6.5], 1)
    """
    step = np.arange(_POINTS_PER_SPIRAL)
    radius = 6.5 * (104 - step) / 104
    angle = step * np.pi / 16
    spiral = radius[:, None] * np.stack([np.sin(angle), np.cos(angle)], axis=1)
    return np.concatenate([spiral, -spiral]), np.repeat([1, -1], _POINTS_PER_SPIRAL)


def cascade(x: Mapping[str, Array], points: np.ndarray | Array) -> Array:
    """A cascade network's output, of shape [points].

    Each living tanh unit sees the bias, the inputs halved, and all earlier units.

    Args:
        x: A point of `two_spirals`: the weights "units" of shape [units, units + 2] and "output" of shape
            [units + 3], and the bits "alive" of shape [units].
        points: Of shape [points, 2].

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> x = {"units": jnp.zeros((1, 3)), "output": jnp.array([1.0, 2, 0, 0]), "alive": jnp.zeros(1)}
        >>> mj.problems.cascade(x, jnp.array([[3.0, 5.0]])).tolist()
        [4.0]
    """
    signals: list[float | np.ndarray | Array] = [1.0, *(points.T / 2)]
    for weights, alive in zip(x["units"], x["alive"], strict=True):
        unit = alive * jnp.tanh(sum(weights[index] * signal for index, signal in enumerate(signals)))
        # The barrier keeps XLA from computing a unit again for each later one.
        signals.append(lax.optimization_barrier(unit))
    return jnp.asarray(sum(x["output"][index] * signal for index, signal in enumerate(signals)))


def two_spirals(capacity: int = 20) -> Testbed:
    """Tell the two spirals of `spiral_points` apart with a `cascade` network, after Potter and De Jong.

    There is a species for the output weights, and one for each hidden unit, which is born on stagnation.

    The loss is the cross-entropy, and 0 once every point is right. It also pulls the output weights of unborn units
    to 0.2. With a larger one a newborn could only do harm, and with none it could not be told from any other.

    Args:
        capacity: The most hidden units.

    Example:
        >>> import memejax as mj
        >>> sorted(mj.problems.two_spirals(capacity=4).space)
        ['alive', 'output', 'units']
    """
    points, classes = spiral_points()
    num_signals = _NETWORK_INPUTS + capacity
    # Equal bounds hold a unit's weights on itself and on later units at 0.
    is_earlier = np.arange(num_signals - 1)[None] < _NETWORK_INPUTS + np.arange(capacity)[:, None]
    bounds = _MAX_WEIGHT * is_earlier
    space: dict[str, Box | Bits] = {
        "output": Box(-_MAX_WEIGHT, _MAX_WEIGHT, shape=num_signals),
        "units": Box(-bounds, bounds),
        "alive": Bits(capacity),
    }

    def loss(x: Mapping[str, Array]) -> Array:
        margins = classes * cascade(x, points)
        unborn = (1 - x["alive"]) * (x["output"][_NETWORK_INPUTS:] - _UNBORN_WEIGHT) ** 2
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

    Args:
        rules: How many are in each set. A point has the sets "first" and "second", each of shape [rules, 4].
        episodes: How many places of the food and the hazard the loss is averaged over.
        moves: The length of an episode.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> bed = mj.problems.forager(rules=1, moves=1)
        >>> round(float(bed.loss({"first": jnp.zeros((1, 4)), "second": jnp.zeros((1, 4))})), 2)
        1.5
    """
    # Places and headings in the plane are complex numbers.
    rng = np.random.default_rng(0)
    food = np.exp(2j * np.pi * rng.uniform(size=episodes)) * _FOOD_DISTANCE
    hazard = food * (rng.uniform(0.4, 0.6, episodes) + 1j * rng.uniform(-0.1, 0.1, episodes))

    def loss(x: Mapping[str, Array]) -> Array:
        table = jnp.concatenate([x["first"], x["second"]])

        def move(pose: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            place, heading = pose
            to_food = (food - place) / heading
            to_hazard = (hazard - place) / heading
            senses = jnp.stack(
                [jnp.angle(to_food) / np.pi, jnp.angle(to_hazard) / np.pi, jnp.minimum(2 * abs(to_hazard) - 1, 1)], 1
            )
            fired = ((senses[:, None] - table[None, :, :3]) ** 2).sum(axis=2).argmin(axis=1)
            heading *= jnp.exp(1j * table[fired, 3])
            place += _STRIDE * heading
            cost = jnp.abs(to_food) + _HAZARD_PENALTY * (abs(to_hazard) < _HAZARD_RADIUS)
            return (place, heading), cost

        start = (jnp.zeros(episodes, complex), jnp.ones(episodes, complex))
        _, costs = lax.scan(move, start, length=moves)
        return costs.mean()

    space = dict.fromkeys(("first", "second"), Box(-1, 1, shape=(rules, 4)))
    algorithm = Cooperative(GA(50), "parts", schedule="turns", turn=250, refresh="evaluate")
    return Testbed(space=space, loss=loss, algorithm=algorithm, rival=GA(100))
