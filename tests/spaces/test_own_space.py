"""A space that a user has written, which the library knows only by its protocol."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj


@dataclasses.dataclass(frozen=True)
class Orders(mj.Space):
    size: int

    def sample(self, key, count):
        return jnp.argsort(jax.random.uniform(key, (count, self.size)), axis=1)

    def mutate(self, key, point):
        pair = jax.random.randint(key, (2,), 0, self.size)
        return point.at[pair].set(point[pair[::-1]])


WANTED = np.array([3, 0, 5, 1, 4, 2])
MIXED = {"order": Orders(6), "scale": (0, 3)}


def misplaced(x):
    """Far better than any order if it is given something that is none."""
    is_order = (jnp.sort(x["order"]) == jnp.arange(6)).all()
    return jnp.where(is_order, (x["order"] != WANTED).sum() + (x["scale"] - 2) ** 2 + 1e-3 * x["order"][0], -100.0)


@pytest.mark.parametrize(
    "algorithm",
    [
        mj.GA(),
        pytest.param(None, marks=pytest.mark.slow),
        pytest.param(mj.Memetic(mj.Hopping()), marks=pytest.mark.slow),
        pytest.param(mj.Cooperative(), marks=pytest.mark.slow),
    ],
)
def test_only_points_of_the_space_are_evaluated(algorithm):
    result = mj.minimize(misplaced, MIXED, algorithm=algorithm, max_evals=30_000)
    assert result.x["order"].tolist() == WANTED.tolist()
    assert result.x["scale"] == pytest.approx(2, abs=0.05)
    assert result.solutions(2)[0].fun == result.fun


@pytest.mark.slow
def test_a_python_objective_with_a_start_and_a_checkpoint(tmp_path):
    settings = {"jit": False, "x0": [5, 4, 3, 2, 1, 0], "checkpoint": tmp_path}
    mj.minimize(lambda order: float((order != WANTED).sum()), Orders(6), max_evals=50, **settings)
    result = mj.minimize(lambda order: float((order != WANTED).sum()), Orders(6), max_evals=500, **settings)
    assert result.x.tolist() == WANTED.tolist()
    assert result.trials["x"][0].tolist() == [5, 4, 3, 2, 1, 0]


def test_a_gradient_is_not_offered_for_a_space_that_has_none():
    assert not mj.Problem(lambda order: jnp.sum(order * 1.0), Orders(4)).task.gradients


@pytest.mark.slow
def test_a_checkpoint_is_refused_when_the_spaces_settings_have_changed(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Shifted(Orders):
        shift: int

        def sample(self, key, count):
            return super().sample(key, count) + self.shift

    def open_on(space):
        return mj.Optimizer(space, algorithm=mj.GA(4), checkpoint=tmp_path)

    with open_on(Shifted(3, 0)) as optimizer:
        optimizer.tell([0, 1, 2], 1.0)
    assert open_on(Shifted(3, 0)).result.nfev == 1
    with pytest.raises(mj.CheckpointError, match="bounds"):
        open_on(Shifted(3, 5))
