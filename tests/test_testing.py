"""`mj.testing` passes what is right, and names each kind of fault."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

import memejax as mj


class Kept(mj.Struct):
    population: mj.Population
    total: jax.Array


class Sound(mj.Algorithm):
    size: int = mj.static(default=4)
    width: float = 0.1

    def init(self, task, key, start):
        return Kept(mj.Population(task.domain.sample(key, self.size), task.unheard(self.size)), jnp.zeros(()))

    def ask(self, task, state, key):
        return mj.Request(task.domain.mutate(key, state.population.points, self.width))

    def tell(self, task, state, request, reply, key):
        return self.observe(task, state, request.points, reply)


class Walk(mj.Struct):
    point: jax.Array
    moving: jax.Array
    done: jax.Array


class Drift(mj.memes.Meme):
    def init(self, task, point, radius):
        return Walk(point, jnp.bool(False), jnp.bool(False))

    def propose(self, task, state, key):
        return task.domain.clip(state.point + 0.1 * state.moving)[None], jnp.ones(1, bool)

    def hear(self, task, state, points, feedback):
        return Walk(points[0], jnp.bool(True), state.done)


@dataclasses.dataclass(frozen=True)
class Orders(mj.Space):
    def sample(self, key, count):
        return jnp.argsort(jax.random.uniform(key, (count, 5)), axis=1)

    def mutate(self, key, point):
        return jnp.roll(point, 1)


def check_orders(space):
    mj.testing.check_space(space, is_valid=lambda point: sorted(point) == list(range(5)))


CHECKS = {Sound: mj.testing.check_algorithm, Drift: mj.testing.check_meme, Orders: check_orders}
FAULTS = [
    (Sound, "ask", lambda self, task, state, key: state.population.points, "must return an mj.Request"),
    (Sound, "ask", lambda self, task, state, key: mj.Request(state.population.points[0]), r"Give \[points, 3\]"),
    (Sound, "ask", lambda self, task, state, key: mj.Request(state.population.points + 9), "outside the bounds"),
    (Sound, "ask", lambda self, task, state, key: 1 if self.width > 0 else 2, "traced number"),
    (Sound, "tell", lambda self, task, state, *rest: state.population, "Return the whole state"),
    (Sound, "tell", lambda self, task, state, *rest: state.replace(total=jnp.int32(1)), "state.total from float32"),
    (Sound, "tell", lambda self, task, state, *rest: state.replace(total=state.total / 0), "state.total is not finite"),
    (Sound, "tell", mj.Algorithm.tell, "`tell` needs a method"),
    (Drift, "propose", lambda self, task, state, key: (state.point, jnp.ones(1, bool)), r"shape \[1, 3\]"),
    (
        Drift,
        "propose",
        lambda self, task, state, key: ((state.point + 9 * state.moving)[None], jnp.ones(1, bool)),
        "outside",
    ),
    (Drift, "resume", lambda self, task, state, point, radius: state, "after `resume`, the first row"),
    (Drift, "init", lambda self, task, point, radius: point, "field `done`"),
    (Orders, "mutate", lambda self, key, point: point, "never changed"),
    (Orders, "mutate", lambda self, key, point: point[1:], "shapes of one"),
    (Orders, "mutate", lambda self, key, point: point + 0.5, "stored as floats"),
    (Orders, "cross", lambda self, key, point, mate: point.at[0].set(mate[0]), "`cross` gave .* not a valid point"),
]


@pytest.mark.parametrize("kind", CHECKS)
def test_what_is_right_passes(kind):
    assert CHECKS[kind](kind()) is None


@pytest.mark.parametrize(("kind", "method", "fault", "advice"), FAULTS, ids=[fault[-1] for fault in FAULTS])
def test_a_fault_is_named(kind, method, fault, advice):
    with pytest.raises(mj.testing.ContractError, match=advice):
        CHECKS[kind](type("Faulty", (kind,), {method: fault})())
