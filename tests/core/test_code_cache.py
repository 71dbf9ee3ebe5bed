"""Compiled code on disk: whom it serves, and all that can go wrong with it."""

import json
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core import code_cache
from memejax.core.compiled import compiled_under

BOUNDS = [(-5, 5)] * 3


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMEJAX_CACHE", str(tmp_path))
    yield tmp_path / "compiled"
    compiled_under.cache_clear()


def afresh(fun=mj.problems.rosenbrock, bounds=BOUNDS, algorithm=None, **settings):
    """As in a new process: with nothing compiled in memory."""
    compiled_under.cache_clear()
    result = mj.minimize(fun, bounds, algorithm=algorithm or mj.DE(8), max_evals=80, **settings)
    return result.fun, np.asarray(result.state.best.values).tolist()


def compiled_names(events):
    return {re.sub("_[0-9a-f]{16}", "", event["fun_name"]) for event in events}


def test_entries_serve_other_objectives_bounds_settings_and_names(home, compilations):
    afresh()
    assert "jit(run)" in compiled_names(compilations)
    compilations.clear()
    space = {"secret_rate": mj.Box(0, 1), "secret_pair": mj.Box(-1, 3, shape=2)}
    value, _ = afresh(lambda p: jnp.cosh(p["secret_rate"]) + (p["secret_pair"] ** 2).sum(), space, seed=4)
    assert 1 <= value < 1.5
    assert compiled_names(compilations) == {"jit(evaluate)"}


def test_no_entry_holds_a_users_names_or_options(home):
    space = {"secret_name": mj.Box(0, 1), "kind": mj.Choice(["secret_a", "secret_b", "secret_c"])}
    afresh(lambda point: point["secret_name"], space, jit=False)
    entries = list(home.iterdir())
    assert entries and not any(b"secret" in entry.read_bytes() for entry in entries)
    assert home.stat().st_mode & 0o777 == 0o700
    assert {entry.stat().st_mode & 0o777 for entry in entries} == {0o600}


def swap_contents(entries):
    contents = [entry.read_bytes() for entry in entries]
    for entry, other in zip(entries, contents[1:] + contents[:1], strict=True):
        entry.write_bytes(other)


def flip_a_bit(entries):
    for entry in entries:
        contents = bytearray(entry.read_bytes())
        contents[len(contents) // 2] ^= 1
        entry.write_bytes(contents)


def truncate(entries):
    for index, entry in enumerate(entries):
        os.truncate(entry, 100 * index)


@pytest.mark.parametrize("damage", [swap_contents, flip_a_bit, truncate])
def test_damaged_entries_are_compiled_again_and_replaced(home, compilations, damage):
    expected = afresh()
    damage(sorted(home.iterdir()))
    compilations.clear()
    assert afresh() == expected
    assert "jit(run)" in compiled_names(compilations)
    compilations.clear()
    assert afresh() == expected
    assert compiled_names(compilations) == {"jit(evaluate)"}


def test_a_cache_that_is_off_unwritable_or_open_to_others_is_not_used(home, monkeypatch, compilations):
    expected = afresh()
    before = sorted(home.iterdir())
    blocked = home.parent / "a file"
    blocked.touch()
    monkeypatch.chdir(home.parent)
    home.chmod(0o770)
    for setting in (home.parent, "off", blocked / "below"):
        monkeypatch.setenv("MEMEJAX_CACHE", str(setting))
        compilations.clear()
        assert afresh() == expected
        assert "jit(run)" in compiled_names(compilations)
    assert sorted(home.iterdir()) == before
    assert sorted(home.parent.iterdir()) == [blocked, home]


def test_a_full_disk_costs_nothing_but_the_entry(home, monkeypatch):
    def refuse(*paths):
        raise OSError("no space left on device")

    monkeypatch.setattr(code_cache.os, "replace", refuse)
    assert afresh() == afresh()
    assert not list(home.iterdir())


def test_the_entries_used_longest_ago_make_room(home, monkeypatch):
    def entry(name, age):
        code_cache.store(name, compiled)
        os.utime(home / f"{name}.xla", (age, age))

    compiled = jax.jit(jnp.sin).lower(1.0).compile()
    entry("first", 1)
    monkeypatch.setattr(code_cache, "MAX_BYTES", 3.5 * (home / "first.xla").stat().st_size)
    entry("second", 2)
    entry("third", 3)
    assert code_cache.load("first")(0.5) == pytest.approx(np.sin(0.5))
    code_cache.store("fourth", compiled)
    assert {path.stem for path in home.iterdir()} == {"first", "third", "fourth"}


def test_another_version_or_processor_has_entries_of_its_own(home, monkeypatch, compilations):
    afresh()
    for owner, name, other in [(jax, "__version__", "0.0.1"), (code_cache, "_processor", lambda: ["another"])]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, other)
            code_cache._installation.cache_clear()
            compilations.clear()
            afresh()
        code_cache._installation.cache_clear()
        assert "jit(run)" in compiled_names(compilations)


def test_a_users_own_code_is_never_taken_from_disk(home):
    def always_asking_for(coordinate):
        class Fixed(mj.DE):
            def ask(self, task, state, key):
                request = super().ask(task, state, key)
                return request.replace(points=jnp.full_like(request.points, coordinate))

        return Fixed(8)

    assert afresh(algorithm=always_asking_for(0.1))[1] == pytest.approx([1] * 3)
    assert afresh(algorithm=always_asking_for(0.2))[1] == pytest.approx([2] * 3)
    assert not list(home.glob("*"))
    assert code_cache.digest_of(mj.Programs(2)) is not None
    assert code_cache.digest_of(mj.Programs(2, ["add", mj.Primitive("own", 1, jnp.tanh)])) is None


SCRIPT = """
import json, sys, jax, numpy as np, memejax as mj
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **about: compiled.append(about["fun_name"]) if "backend_compile" in event else None
)
before = dict(jax.config.values)
found = [
    mj.minimize(mj.problems.rastrigin, [(-5, 5)] * 3, max_evals=1500).fun,
    mj.minimize(lambda x: np.abs(x - 1).sum(), [(-5, 5)] * 3, jit=False, max_evals=20).fun,
]
assert jax.config.values == before
print(json.dumps([found, sorted(set(compiled))]))
"""


@pytest.mark.slow
def test_a_seed_gives_the_same_with_the_cache_empty_contended_full_or_off(tmp_path):
    def start(cache):
        # With JAX's own cache on too, whose code cannot be stored again.
        settings = {"MEMEJAX_CACHE": str(cache), "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, "-c", SCRIPT], env=os.environ | settings, stdout=pipe, stderr=pipe)

    def outcome(process):
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        return json.loads(output)

    expected, _ = outcome(start("off"))
    for process in [start(tmp_path), start(tmp_path)]:
        assert outcome(process)[0] == expected
    assert outcome(start(tmp_path)) == [expected, ["jit(evaluate)"]]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [mj.CMAES(), mj.GrowingCMAES()], ids=repr)
def test_any_mixture_of_loaded_and_compiled_pieces_gives_the_same(home, algorithm):
    def run():
        compiled_under.cache_clear()
        return mj.minimize(lambda x: np.sin(9 * x).sum(), BOUNDS, algorithm=algorithm, max_evals=2500, jit=False).trials

    expected = run()["value"]
    # The entries in the order of their making: the last are lost, and then every second.
    for lost in (slice(-2, None), slice(0, None, 2)):
        for entry in sorted(home.iterdir(), key=os.path.getmtime)[lost]:
            entry.unlink()
        np.testing.assert_array_equal(run()["value"], expected)
