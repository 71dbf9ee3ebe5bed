"""Packing keeps every bit, on the host and in compiled code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from memejax.core.packing import Packing, updated

DTYPES = ["bool", "int8", "uint8", "int32", "uint32", "float16", "float32", "complex64"]
WIDE = ["int64", "uint64", "float64"]
SHAPES = [(), (0,), (3,), (2, 2), (9, 9)]


def random_tree(rng, dtypes):
    """Random bits, so that NaNs with payloads, subnormal numbers and extreme integers all occur."""

    def leaf(dtype, shape):
        if dtype == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        return np.frombuffer(rng.bytes(np.dtype(dtype).itemsize * int(np.prod(shape))), dtype).reshape(shape)

    return {f"{index:02}": leaf(rng.choice(dtypes), SHAPES[rng.integers(len(SHAPES))]) for index in range(25)}


def bits(tree):
    return [(np.shape(leaf), leaf.dtype, np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(tree)]


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_change_of_some_leaves_keeps_every_bit_of_all(seed, wide):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, DTYPES + WIDE * wide)
    changed = [name for name in tree if tree[name].ndim and rng.random() < 0.7]
    with jax.enable_x64(wide):
        packing = Packing(tree)

        @jax.jit
        def reverse_some(packed):
            old = packing.read(packed)
            return packing.rewrite(packed, old, old | {name: old[name][::-1] for name in changed})

        packed = packing.pack(tree)
        assert bits(packing.unpack(packed)) == bits(tree)
        assert bits(packing.unpack(jax.jit(packing.write)(tree))) == bits(tree)
        after = packing.unpack(updated(packed, *reverse_some(packed)))
    assert bits(after) == bits(tree | {name: tree[name][::-1] for name in changed})


def test_a_python_number_stays_weakly_typed(x64):
    packing = Packing((3, 0.5))

    @jax.jit
    def scaled(packed):
        whole, half = packing.read(packed)
        return whole * jnp.int32(2), half * jnp.float32(3)

    assert bits(scaled(packing.pack((3, 0.5)))) == bits([np.int32(6), np.float32(1.5)])
