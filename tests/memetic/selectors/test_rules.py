"""The selectors on made-up experience, against plain NumPy readings of their rules."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core.outcome import worst
from memejax.memetic.selectors import NO_MEME, Candidates, ChainResults, Evolvability, Memeplex, Neighbors, Roulette
from memejax.memetic.variation import OPERATORS

LEARNERS = [Neighbors, Roulette, Evolvability, Memeplex]
MEMES = 3
SIZE = 2
DRAWS = 4000
TASK = mj.Problem(mj.problems.sphere, [(0, 1)] * SIZE).task
KEY = jax.random.key(0)

learn = jax.jit(lambda selector, memory, experience: selector.learn(TASK, MEMES, memory, experience))
choose = jax.jit(lambda selector, memory, candidates: selector.choose(TASK, MEMES, memory, candidates, KEY))


def made_up(count, length=1, seed=0):
    rng = np.random.default_rng(seed)
    chain = rng.integers(MEMES, size=(count, length), dtype=np.int32)
    chain[np.arange(length) >= rng.integers(1, length + 1, (count, 1))] = NO_MEME
    values = (10 - np.cumsum(rng.uniform(size=(count, length + 1)), axis=1)).astype(np.float32)
    points = rng.uniform(size=(count, SIZE))
    cost = rng.integers(5, 50, (count, length))
    valid = rng.uniform(size=count) < 0.8
    return ChainResults(
        valid=valid,
        fresh=valid,
        chain=chain,
        points=np.float32(points),
        before=values[:, :-1],
        after=values[:, 1:],
        cost=np.float32(cost),
    )


def one_turn(selector, meme, before, after, cost=100, place=0.5):
    first = np.arange(selector.chain_length)[None] == 0
    chain = np.where(first, meme, NO_MEME).astype(np.int32)
    yes = np.ones(1, bool)
    figures = (np.float32(first * figure) for figure in (before, after, cost))
    return ChainResults(yes, ~yes, chain, np.full((1, SIZE), place, np.float32), *figures)


def taught(selector, *experiences):
    memory = selector.init(TASK, MEMES)
    for experience in experiences:
        memory = learn(selector, memory, experience)
    return memory


def candidates(points=None, values=0.0, fresh=False, radius=0.1, converged=(False,) * MEMES):
    points = np.full((DRAWS, SIZE), 0.5, np.float32) if points is None else np.float32(points)
    each = np.ones(len(points), np.float32)
    population = mj.Population(np.float32([[0.2, 0.2], [0.8, 0.8]]), mj.Score(np.zeros(2, np.float32)))
    parents = mj.Population(points, mj.Score(np.float32(values) * each))
    return Candidates(
        parents=parents,
        fresh=fresh & (each > 0),
        radius=radius * each,
        population=population,
        converged=np.tile(converged, (len(each), 1)),
        depth=100.0,
    )


def assert_drawn_by(draws, weights):
    shares = np.asarray(weights) / np.sum(weights)
    errors = np.abs(np.bincount(np.asarray(draws), minlength=len(shares)) / len(draws) - shares)
    assert (errors <= 4.5 * np.sqrt(shares * (1 - shares) / len(draws))).all()


def test_roulette_draws_by_accumulated_reward():
    selector = Roulette.literal(warmup=0)
    batches = [made_up(6, seed=seed) for seed in (0, 1)]
    totals = sum(np.bincount(b.chain[b.valid, 0], (b.before - b.after)[b.valid, 0], MEMES) for b in batches)
    memory = taught(selector, *batches)
    np.testing.assert_allclose(selector.weights(TASK, MEMES, memory), totals / totals.sum(), rtol=1e-5)
    assert_drawn_by(choose(selector, memory, candidates()).chain[:, 0], totals)


@pytest.mark.parametrize(
    ("settings", "gains", "weights"),
    [
        ({}, (0, 0, 0), (1, 1, 1)),
        ({"warmup": 4}, (8, 1, 2), (1, 1, 1)),
        ({"warmup": 3}, (8, 1, 2), (10, 1, 0)),
        ({"decay": 0.75}, (8, 1, 2), (4, 1, 0)),
        ({"floor": 0.3}, (8, 0, 2), (8, 1, 1)),
    ],
)
def test_warmup_decay_and_floor(settings, gains, weights):
    selector = Roulette.literal(**{"warmup": 0} | settings)
    memory = taught(selector, *(one_turn(selector, meme, gain, 0) for meme, gain in zip((0, 1, 0), gains, strict=True)))
    assert_drawn_by(choose(selector, memory, candidates()).chain[:, 0], weights)


@pytest.mark.slow
@pytest.mark.parametrize(("distance", "order"), [(None, 2), (lambda a, b: jnp.abs(a - b).max(), np.inf)])
def test_neighbors_uses_the_best_of_the_nearest_records_that_are_kept(distance, order):
    selector = Neighbors.literal(k=3, capacity=16, warmup=0, distance=distance)
    batches = [made_up(8, seed=seed) for seed in range(4)]
    queries = np.random.default_rng(9).uniform(size=(200, SIZE))
    every = jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)
    kept = jax.tree.map(lambda leaf: leaf[every.valid][-16:], every)
    near = np.linalg.norm(queries[:, None] - kept.points[None], order, axis=2).argsort()[:, :3]
    expected = [kept.chain[row[(kept.before - kept.after)[row, 0].argmax()], 0] for row in near]
    np.testing.assert_array_equal(
        choose(selector, taught(selector, *batches), candidates(queries)).chain[:, 0], expected
    )


@pytest.mark.slow
def test_evolvability_applies_the_best_pair_and_otherwise_a_random_one():
    selector = Evolvability.literal()
    records = made_up(40)
    width = 0.1
    rng = np.random.default_rng(2)
    points = rng.uniform(0.3, 0.7, (DRAWS, SIZE))
    values = np.where(np.arange(DRAWS) < 300, 9.2, 0)
    pick = choose(selector, taught(selector, records), candidates(points, values, fresh=True, radius=width))

    def value(x, density, meme):
        own = records.valid & (records.chain[:, 0] == meme)
        q = density(records.points[own], x)
        w = np.where(q >= np.exp(-3 * SIZE), q, 0)
        return (9.2 - w @ records.after[own, 0] / w.sum()) / (w @ records.cost[own, 0] / w.sum()) if w.any() else 0

    densities = [
        lambda y, x: np.exp(-0.5 * ((y - x) / width) ** 2).prod(axis=1),
        lambda y, x: (1 / (1 + ((y - x) / width) ** 2)).prod(axis=1),
        lambda y, x: 1.0 * ((y >= 0.2) & (y <= 0.8)).all(axis=1),
    ]
    table = np.array([[value(x, q, meme) for q in densities for meme in range(MEMES)] for x in points[:300]])
    clear = np.diff(np.sort(table)[:, -2:])[:, 0] > 1e-4
    operator, meme = np.divmod(table.argmax(axis=1), MEMES)
    assert (table.max(axis=1) > 0).all() and len(set(operator[clear])) > 1 and len(set(meme[clear])) > 1
    np.testing.assert_array_equal(np.asarray(pick.chain)[:300, 0][clear], meme[clear])
    inherited = (pick.points == np.float32(points)) | np.isin(pick.points, np.float32([0.2, 0.8]))
    crossed = np.asarray(inherited).all(axis=1)
    np.testing.assert_array_equal(crossed[:300][clear], operator[clear] == 2)
    assert_drawn_by(pick.chain[300:, 0], [1, 1, 1])
    assert_drawn_by(crossed[300:].astype(int), [2, 1])


@pytest.mark.parametrize("name", ["gaussian", "cauchy"])
def test_mutations_of_bits_match_their_density(name):
    domain = mj.Problem(lambda x: x.sum(), mj.Bits(8)).domain
    operator = OPERATORS[name]
    parent = domain.encode(jnp.zeros(8))
    width = jnp.float32(0.4)
    children = jax.jit(jax.vmap(lambda key: operator.vary(key, domain, parent, width, None)))(
        jax.random.split(KEY, DRAWS)
    )
    flips = np.asarray(domain.decode(children)).astype(int)
    odds = np.exp(operator.log_density(domain, domain.encode(jnp.eye(8)[0]), parent, width, None))
    assert_drawn_by(flips.ravel(), [1, odds])


def test_memeplex_walks_its_graph_by_the_learned_weights():
    graph = np.array([[0, 1, 1], [1, 1, 1], [0, 0, 0]])
    selector = Memeplex.literal(graph=graph, length=3, initial=0.2)
    walks = made_up(12, length=3)
    nodes = np.full(MEMES, 0.2)
    links = np.full((MEMES, MEMES), 0.2)
    for chain, gains in zip(walks.chain[walks.valid], (walks.before - walks.after)[walks.valid], strict=True):
        gains = gains[chain != NO_MEME]
        chain = chain[chain != NO_MEME]
        np.add.at(nodes, chain, gains)
        np.add.at(links, (chain[:-1], chain[1:]), gains.sum() / len(chain))
    memory = taught(selector, walks)
    np.testing.assert_allclose(0.2 + memory.own.total, links.ravel(), rtol=1e-5)
    chains = np.asarray(choose(selector, memory, candidates()).chain)
    assert_drawn_by(chains[:, 0], nodes)
    sources = chains[:, :-1].ravel()
    targets = chains[:, 1:].ravel()
    for meme in (0, 1):
        assert_drawn_by(targets[sources == meme], links[meme] * graph[meme])
    assert (targets[np.isin(sources, (2, NO_MEME))] == NO_MEME).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-18, 0), (1e20, -3e22)])
def test_steady_progress_outweighs_one_early_windfall(kind, scale, offset):
    selector = kind()
    values = offset + scale * np.array([1000, 100, 99.9, 30, 29.9, 9, 8.99, 8.98, 3, 1])
    turns = [
        one_turn(selector, meme, *values[at : at + 2], place=0.4 + at / 100)
        for at, meme in enumerate((0, 2, 1, 0, 1, 0, 0, 1, 1))
    ]
    assert (choose(selector, taught(selector, *turns), candidates()).chain[:, 0] == 1).mean() > 0.9


@pytest.mark.parametrize("kind", LEARNERS)
def test_an_untried_meme_gets_a_trial_where_the_best_has_converged(kind):
    selector = kind()
    memory = taught(selector, one_turn(selector, 0, 10, 1))
    going, stuck = (choose(selector, memory, candidates(converged=(done, False, False))) for done in (False, True))
    assert (going.chain[:, 0] == 0).all() and (going.effort[:, 0] == 1).all()
    assert (stuck.chain[:, 0] == 1).mean() > 0.99 and np.median(stuck.effort[:, 0]) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("literal", [False, True])
def test_extreme_values_leave_the_memory_finite(kind, literal):
    selector = kind.literal() if literal else kind()
    huge = worst()
    spans = [(huge, huge), (huge, -huge), (huge, 0), (1e-37, 0), (0, 0), (-huge, -huge)]
    memory = taught(selector, *(one_turn(selector, at % MEMES, *span, cost=at) for at, span in enumerate(spans * 3)))
    chex.assert_tree_all_finite((memory, selector.weights(TASK, MEMES, memory)))
    chex.assert_trees_all_equal_shapes_and_dtypes(memory, selector.init(TASK, MEMES))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Roulette, "decay", 1.5),
        (Roulette, "floor", float("nan")),
        (Roulette, "sharpness", 0),
        (Roulette, "trial", 0),
        (Neighbors, "k", 1000),
        (Neighbors, "distance", "manhattan"),
        (Evolvability, "operators", ["levy"]),
        (Evolvability, "capacity", 0),
        (Memeplex, "graph", [[1, 0]]),
        (Memeplex, "length", 0),
    ],
)
def test_bad_settings(kind, name, value):
    with pytest.raises(ValueError, match=name.removesuffix("s")):
        kind(**{name: value})


def test_a_graph_must_fit_the_pool():
    with pytest.raises(ValueError, match="2 rows, but 3 memes"):
        Memeplex(graph=np.eye(2)).init(TASK, MEMES)
