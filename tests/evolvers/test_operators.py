"""Selection, crossover and mutation, against the frequencies that their definitions give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import memejax as mj
from memejax.evolvers import crossover, mutation, selection
from memejax.spaces.variation import make_discrete

KEY = jax.random.key(0)
DRAWS = 20_000


def domain_of(space):
    return mj.Problem(None, space).domain


def assert_frequencies(draws, expected):
    counts, expected = np.bincount(np.ravel(draws), minlength=len(expected)), np.asarray(expected, float)
    assert not counts[expected == 0].any()
    possible = expected > 0
    assert stats.chisquare(counts[possible], expected[possible] / expected.sum() * counts.sum()).pvalue > 1e-3


def shares(operator, size=6):
    """How far each child's genes lie from the mother toward the father."""
    mothers, fathers = jnp.zeros((DRAWS, size)), jnp.full((DRAWS, size), 2.0**-10)
    return np.asarray(jax.jit(operator)(KEY, domain_of(mj.Box(-1, 1, shape=size)), mothers, fathers)) * 2**10


def test_a_tournament_puts_feasibility_before_value():
    score = mj.Score(jnp.array([3.0, 0.0, 1.0, 2.0]), jnp.array([0.0, 1.0, 0.0, 0.0]))
    no_better = np.array([2, 1, 4, 3])
    assert_frequencies(selection.tournament(KEY, score, DRAWS, 3), no_better**3 - (no_better - 1) ** 3)


@pytest.mark.parametrize(
    ("values", "violations", "expected"),
    [
        ([1, 4, 2, np.nan], None, [3, 0, 2, 0]),
        ([-3e38, -3e38, 3e38, np.nan], None, [1, 1, 0, 0]),
        ([7, 7, np.nan, 7], None, [1, 1, 0, 1]),
        ([1, 4, 2, np.nan], [0, 0, 0, 0], [3, 0, 2, 0]),
        ([1, 4, 2, np.nan], [5, 0, 0, 0], [2, 3, 4, 0]),
    ],
)
def test_roulette_is_in_proportion_to_the_gain_over_the_worst(values, violations, expected):
    score = mj.Score.of(jnp.array(values, float), violations and jnp.array(violations, float))
    draws = jax.jit(lambda score: selection.proportionate(KEY, score, DRAWS, selection.worst_of(score)))(score)
    assert_frequencies(draws, expected)


def test_uniform_crossover_gives_every_pattern_equally():
    assert_frequencies(shares(crossover.uniform).astype(int) @ 2 ** np.arange(6), np.ones(64))


@pytest.mark.parametrize("name", ["one_point", "two_point"])
def test_cuts_give_exactly_the_contiguous_patterns(name):
    expected = np.zeros(64)
    for length in range(1, 6):
        for start in range(6) if name == "two_point" else [6 - length]:
            expected[sum(2 ** ((start + offset) % 6) for offset in range(length))] = 1
    assert_frequencies(shares(crossover.CROSSOVERS[name]).astype(int) @ 2 ** np.arange(6), expected)


def test_blend_is_uniform_on_the_widened_interval():
    assert stats.kstest(shares(crossover.blend).ravel(), stats.uniform(-0.5, 2).cdf).pvalue > 1e-3


def test_sbx_has_the_published_spread():
    signed = 2 * shares(crossover.simulated_binary).ravel() - 1
    assert np.mean(signed > 0) == pytest.approx(0.5, abs=0.01)
    assert stats.kstest(abs(signed), lambda beta: np.where(beta < 1, beta**4 / 2, 1 - beta**-4.0 / 2)).pvalue > 1e-3


def test_one_child_in_five_lies_on_the_line():
    genes = shares(crossover.uniform_or_line)
    on_line = genes[~np.isin(genes[:, 0], [0, 1])]
    assert len(on_line) / DRAWS == pytest.approx(0.2, abs=0.01)
    assert not np.ptp(on_line, axis=1).any()
    assert stats.kstest(on_line[:, 0], stats.norm(0, 3).cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", crossover.CROSSOVERS)
def test_no_crossover_invents_a_choice(name):
    domain = domain_of({"a": mj.Choice(list(range(9))), "b": mj.Box(0, 1)})
    mothers, fathers = (domain.encode(jnp.tile(jnp.array([[value, 0.5]]), (200, 1))) for value in (2, 6))
    children = jax.jit(crossover.CROSSOVERS[name])(KEY, domain, mothers, fathers)
    assert set(np.asarray(domain.decode(children))[:, 0]) <= {2, 6}


@pytest.mark.parametrize(
    ("name", "law"),
    [("gaussian", stats.norm(0.2, 0.1)), ("cauchy", stats.cauchy(0.2, 0.1)), ("reset", stats.uniform())],
)
def test_mutations_follow_their_laws(name, law):
    moved = mutation.MUTATIONS[name](KEY, domain_of(mj.Box(0, 1)), jnp.full((DRAWS, 1), 0.2), 0.1)
    assert stats.kstest(np.ravel(moved), law.cdf).pvalue > 1e-3


def test_discrete_genes_always_change():
    integers = mj.Box([0, 0, 0, 3], [9, 9, 9, 3], integer=True)
    domain = domain_of({"a": mj.Bits(2), "b": mj.Choice([0, 1, 2, 3]), "c": integers})
    points = domain.encode(jnp.tile(jnp.array([[0.0, 1, 2, 0, 5, 9, 3]]), (DRAWS, 1)))
    moved = mutation.gaussian(jax.random.key(1), domain, points, 1e-3)
    values = np.asarray(domain.decode(jax.jit(make_discrete)(KEY, domain, points, moved))).astype(int)
    assert (values[:, [0, 1, 3, 5, 6]] == [[1, 0, 1, 8, 3]]).all()
    assert_frequencies(values[:, 2], [1, 1, 0, 1])
    assert_frequencies(values[:, 4], [0, 0, 0, 0, 1, 0, 1])
