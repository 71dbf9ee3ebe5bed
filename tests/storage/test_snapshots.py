import collections
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.storage import codec


def test_any_tree_of_data_comes_back_the_same(tmp_path):
    space = mj.Programs(["flow rate"], ["add", "sin"])
    tree = {
        "numbers": [np.arange(6.0).reshape(2, 3).T, jnp.zeros((0, 3)), jnp.ones(2, jnp.bfloat16), np.array(True)],
        "plain": (1, 2.5, "text", None),
        "algorithm": mj.Memetic(mj.CMAES(8), [mj.memes.Coordinate()]),
        "program": space.parse("sin(`flow rate`) + 1.5"),
    }
    mj.save(tmp_path, [tree, jax.random.key(3)])
    loaded, key = mj.load(tmp_path)
    assert jax.tree.structure(loaded) == jax.tree.structure(tree)
    for old, new in zip(jax.tree.leaves(tree), jax.tree.leaves(loaded), strict=True):
        assert type(old) is type(new)
        np.testing.assert_array_equal(old, new, strict=True)
    assert jax.random.uniform(key) == jax.random.uniform(jax.random.key(3))


def test_a_restored_state_goes_on_the_same_and_compiles_nothing(tmp_path, compilations):
    space = {"w": mj.Box(-5, 5, shape=3), "k": mj.Choice([1, 4])}
    problem, algorithm = mj.Problem(lambda x: jnp.sum(x["w"] ** 2) + x["k"], space), mj.DE()

    def after(state, steps):
        for _ in range(steps):
            state, _ = mj.step(algorithm, problem, state)
        return state

    start = mj.init(algorithm, problem, 0)
    unbroken = after(start, 20)
    compilations.clear()
    mj.save(tmp_path, after(start, 7))
    mj.save(tmp_path, after(mj.load(tmp_path), 6))
    resumed = after(mj.load(tmp_path, like=start), 7)
    assert not compilations
    chex.assert_trees_all_equal(resumed, unbroken)
    with pytest.raises(mj.CheckpointError, match="holds float32"):
        mj.load(tmp_path, like=mj.init(mj.DE(7), problem, 0))


def test_what_is_not_data_needs_an_example_or_is_refused(tmp_path):
    tree = collections.OrderedDict(a=np.ones(2))
    mj.save(tmp_path, tree)
    with pytest.raises(mj.CheckpointError, match="like"):
        mj.load(tmp_path)
    assert mj.load(tmp_path, like=tree)["a"].tolist() == [1, 1]
    with pytest.raises(TypeError, match="function"):
        mj.save(tmp_path, [lambda: 0])
    with pytest.raises(FileNotFoundError):
        mj.load(tmp_path / "nothing")


def test_each_file_cut_short_gives_a_whole_snapshot_or_an_error(tmp_path, recwarn):
    for value in (1.0, 2.0, 3.0):
        mj.save(tmp_path, {"x": np.full(100, value)})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["snapshot-2", "snapshot-3"]
    fell_back = 0
    for path in [path for path in (tmp_path / "snapshot-3").rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        recwarn.clear()
        found = set(mj.load(tmp_path)["x"])
        warned = any("damaged" in str(each.message) for each in recwarn)
        assert found == ({2.0} if warned else {3.0})
        fell_back += warned
        path.write_bytes(whole)
    assert fell_back >= 2


def test_a_later_format_is_refused(tmp_path):
    mj.save(tmp_path, [1])
    header = tmp_path / "snapshot-1/header/metadata"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format": 99}))
    with pytest.raises(mj.CheckpointError, match="format version 99"):
        mj.load(tmp_path)


def test_our_stored_classes_have_distinct_names():
    for base in (mj.Struct, tuple):
        ours = {kind for kind in codec._subclasses(base) if kind.__module__.startswith("memejax.")}
        counts = collections.Counter(kind.__name__ for kind in ours)
        assert [name for name, count in counts.items() if count > 1] == []
