"""The prototype against a literal reading of the paper, on nested tuples."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import memejax as mj
from memejax.programs import Prototype

SPACE = mj.Programs(["x"], ["sin", "add", "mul"], max_depth=2)
KEY = jax.random.key(0)
both_kinds = pytest.mark.parametrize("dependent", [False, True])


def uneven(dependent, space=SPACE):
    prototype = Prototype.new(space, KEY, 0.5, dependent)
    weights = np.random.default_rng(0).uniform(0.3, 1, prototype.probabilities.shape) * prototype.probabilities
    return prototype.replace(probabilities=weights / weights.sum(axis=2, keepdims=True))


def entries(tree, dependent, node=0, row=0):
    """The (node, row, symbol) of each part of a tree."""
    name = tree[0] if isinstance(tree, tuple) else "x" if isinstance(tree, int) else "constant"
    yield node, row, SPACE.names.index(name)
    for index, argument in enumerate(tree[1:] if isinstance(tree, tuple) else ()):
        yield from entries(argument, dependent, 2 * node + 1 + index, dependent * ["sin", "add", "mul"].index(name))


@pytest.mark.slow
@both_kinds
def test_sampled_frequencies_are_the_products_of_the_probabilities(dependent, oracle):
    prototype, count = uneven(dependent), 300_000
    symbols, counts = np.unique(
        jax.jit(prototype.sample, static_argnums=1)(KEY, count).symbols, axis=0, return_counts=True
    )
    programs, table = (
        mj.Program(symbols, np.zeros(symbols.shape, np.float32), SPACE),
        np.asarray(prototype.probabilities, float),
    )
    chances = np.array([np.prod([table[at] for at in entries(oracle.trees(each)[0], dependent)]) for each in programs])
    assert len(chances) == 2 + 12 + 2 * 12**2
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    assert scipy.stats.chisquare(counts, count * chances / chances.sum()).pvalue > 1e-3
    np.testing.assert_allclose(np.exp(prototype.log_probability(programs)), chances, rtol=1e-4)
    first_arguments = Counter(np.repeat(symbols[:, 1], counts)[np.repeat(symbols[:, 1], counts) >= 0].tolist())
    shares = [first_arguments[symbol] / first_arguments.total() for symbol in range(5)]
    np.testing.assert_allclose(prototype.marginals(2)[1], shares, atol=0.01)


@pytest.mark.slow
def test_few_samples_of_a_large_prototype_keep_to_the_limits(oracle):
    space = mj.Programs(2, ["add", "if"], max_depth=5, max_nodes=11, outputs=2, constants=None)
    prototype = Prototype.new(space, KEY, 0.3, dependent=True)
    batches = jax.device_get(jax.vmap(lambda key: prototype.sample(key, 2))(jax.random.split(KEY, 200)))
    assert all(len(oracle.trees(program)) == 2 for batch in batches for program in batch)
    assert batches.size.max() == 11
    assert 0 not in batches.symbols
    assert np.mean(batches.symbols[..., 0] <= 2) == pytest.approx(0.3, abs=0.07)


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize(("gain", "step"), [(0.01, 0.001), (0.5, 0.05), (0.0, 0.001)])
def test_the_closed_form_is_the_literal_loop(dependent, gain, step, oracle, x64):
    prototype, program = uneven(dependent), SPACE.parse("sin(x) * (x + 0.25)")
    table, places = np.array(prototype.probabilities), list(entries(oracle.trees(program)[0], dependent))
    chance = np.prod([table[at] for at in places])
    target = chance + (1 - chance) * gain
    while np.prod([table[at] for at in places]) < target:
        for at in places:
            table[at] += step * (1 - table[at])
    for node, row, symbol in places:
        others = np.arange(5) != symbol
        table[node, row, others] *= (1 - table[node, row, symbol]) / table[node, row, others].sum()
    learned = prototype.toward(prototype.path(program), gain, step)
    np.testing.assert_allclose(learned.probabilities, table, rtol=1e-9)
    assert learned.constants.tolist() == [*prototype.constants[:6].tolist(), 0.25]


@pytest.mark.slow
def test_a_program_whose_probability_underflows_is_learned_and_becomes_certain():
    space = mj.Programs(30, ["add"], max_depth=5, max_nodes=63)
    text = "x0"
    for _ in range(5):
        text = f"({text} + {text})"
    prototype, program = Prototype.new(space, KEY), space.parse(text)
    path = prototype.path(program)
    assert prototype.log_probability(program) < -200
    assert np.exp(prototype.toward(path, 0.01, 0.001).log_probability(program)) == pytest.approx(0.01, rel=0.01)
    assert jax.lax.fori_loop(0, 1500, lambda _, each: each.toward(path, 0.01, 0.001), prototype).is_sure(path, 0.999999)


def test_a_node_offers_its_constant_only_above_the_threshold():
    prototype = Prototype.new(SPACE, KEY, 0.8)
    for threshold, stored in [(0.39, True), (0.41, False)]:
        programs = prototype.sample(KEY, 200, threshold)
        roots = programs.constants[programs.symbols[:, 0] == 0, 0]
        assert np.mean(np.asarray(roots == prototype.constants[0])) == stored
        assert (abs(roots) <= 2).all()


@pytest.mark.slow
def test_without_random_constants_a_taught_one_keeps_its_value():
    space = mj.Programs(1, ["mul"], constants=None)
    prototype = Prototype.new(space, KEY)
    programs = prototype.toward(prototype.path(space.parse("x0 * 2.5")), 0.1, 0.01).sample(KEY, 100)
    assert set(programs.constants[programs.symbols == 0].tolist()) == {2.5}


@pytest.mark.slow
def test_mutation_hits_the_programs_nodes_at_the_published_rate():
    prototype = Prototype.new(SPACE, KEY)
    path = prototype.path(SPACE.parse("sin(x) + x"))
    tables = jax.vmap(lambda key: prototype.mutated(path, key, 0.4, 0.4).probabilities[:, 0])(
        jax.random.split(KEY, 20_000)
    )
    np.testing.assert_allclose(tables.sum(axis=2), 1, atol=1e-6)
    changed = ~np.isclose(tables, prototype.probabilities[None, :, 0]).all(axis=2)
    chance = 0.4 / (5 * np.sqrt(4))
    np.testing.assert_allclose(
        changed.mean(axis=0), [1 - (1 - chance) ** 5] * 3 + [2 * chance * (1 - chance), 0, 0, 0], atol=0.01
    )
    assert np.median(tables[changed[:, 0], 0].max(axis=1)) == pytest.approx(0.52 / 1.32)
    assert not tables[:, 3:, 2:].any()


def with_certain(prototype, *places):
    table = prototype.probabilities
    for node, row, name in places:
        table = table.at[node, row].set(jnp.eye(5)[SPACE.names.index(name)])
    return prototype.replace(probabilities=table)


@pytest.mark.parametrize(
    ("dependent", "certain", "reset"),
    [
        (False, [], []),
        (False, [(0, 0, "x")], [1, 2, 3, 4, 5, 6]),
        (False, [(0, 0, "sin")], [2, 5, 6]),
        (False, [(0, 0, "add"), (1, 0, "sin")], [4]),
        (True, [(1, 0, "x")], []),
        (True, [(0, 0, "sin"), (1, 0, "x")], [2, 3, 4, 5, 6]),
        (True, [(2, 1, "x"), (2, 2, "sin")], [6]),
    ],
)
def test_pruning_resets_exactly_the_subtrees_that_cannot_be_used(dependent, certain, reset):
    prototype = with_certain(uneven(dependent), *certain)
    wanted = np.array(prototype.probabilities)
    wanted[reset] = np.asarray(Prototype.new(SPACE, KEY, 0.5, dependent).probabilities)[reset]
    np.testing.assert_array_equal(prototype.pruned(0.999999).probabilities, wanted)


def test_a_prototype_that_would_not_fit_is_refused():
    space = mj.Programs(2, max_depth=10**9, max_nodes=200)
    with pytest.raises(ValueError, match=r"max_depth=1000000000.*at most 19"):
        mj.minimize(lambda program: space.evaluate(program, [1, 2]), space, algorithm=mj.PIPE())
