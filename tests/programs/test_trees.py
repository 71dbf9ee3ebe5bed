from collections import Counter

import jax
import numpy as np
import pytest

import memejax as mj
from memejax.programs import trees

SPACES = [
    mj.Programs(2, ["add", "mul", "sin", "cos", "if"], max_depth=4, max_nodes=14, outputs=2),
    mj.Programs(2, ["sub", "neg"], max_depth=30, max_nodes=9, constants=None),
]


def replacements(old, new):
    """Every (before, after) pair of subtrees whose exchange would turn one tree into the other."""
    found = [(old, new)]
    if isinstance(old, tuple) and isinstance(new, tuple) and old[0] == new[0]:
        differing = [pair for pair in zip(old[1:], new[1:], strict=True) if repr(pair[0]) != repr(pair[1])]
        found += replacements(*differing[0]) if len(differing) == 1 else []
    return found


def changes(oracle, parent, child):
    return replacements(("", *oracle.trees(parent)), ("", *oracle.trees(child)))[1:]


def arguments(tree):
    return tree[1:] if isinstance(tree, tuple) else ()


@pytest.mark.slow
@pytest.mark.parametrize("space", SPACES)
def test_each_edit_does_what_it_says_within_the_limits(space, oracle):
    parents, keys = jax.device_get(space.sample(jax.random.key(0), 400)), jax.random.split(jax.random.key(1), 400)
    edit = jax.jit(jax.vmap(lambda key, one, kind: trees.edit(key, one, trees.Anatomy.of(one), kind), (0, 0, None)))
    fits = {
        "point": lambda old, new, _: arguments(old) == arguments(new),
        "wrap": lambda old, new, _: old in arguments(new),
        "hoist": lambda old, new, _: new in oracle.subtrees(old)[1:],
        "graft": lambda old, new, whole: oracle.depth(new) <= 1 or any(new in oracle.subtrees(each) for each in whole),
    }
    for index, kind in enumerate(trees.EDITS):
        seen = Counter()
        for parent, child in zip(parents, jax.device_get(edit(keys, parents, index)), strict=True):
            pairs, whole = changes(oracle, parent, child), oracle.trees(parent)
            holds = [name for name in (kind, "point") if any(fits[name](*pair, whole) for pair in pairs)]
            assert holds or oracle.trees(child) == whole, (kind, parent, child)
            assert space.constants or 0 not in child.symbols
            seen.update(holds[:1])
        assert seen[kind] > 100, kind


@pytest.mark.slow
@pytest.mark.parametrize("space", SPACES)
def test_crossover_puts_one_of_the_donors_subtrees_in(space, oracle):
    parents, donors = (jax.device_get(space.sample(jax.random.key(seed), 400)) for seed in (0, 1))
    children = jax.device_get(
        jax.jit(jax.vmap(trees.crossover))(jax.random.split(jax.random.key(2), 400), parents, donors)
    )
    for parent, donor, child in zip(parents, donors, children, strict=True):
        gifts = [gift for tree in oracle.trees(donor) for gift in oracle.subtrees(tree)]
        assert any(new in gifts for _, new in changes(oracle, parent, child)) or str(child) == str(parent)
    assert np.mean((children.symbols != parents.symbols).any(axis=1)) > 0.8
