"""Drives one meme on a NumPy objective, and checks the protocol at every tick.

Only the meme is compiled, so tests that share a shape and a precision share the code.
"""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core.outcome import worst
from memejax.spaces.choice import as_space
from memejax.spaces.domain import build_domain
from memejax.spaces.layout import lay_out


def complex_step(fun, x):
    """The derivative of an analytic function to full precision, with the variables last."""
    return np.stack([np.imag(fun(x + 1e-100j * axis)) * 1e100 for axis in np.eye(len(x))], axis=-1)


@jax.jit
def propose(meme, task, state, tick):
    points, live = meme.propose(task, state, mj.random.from_words(jnp.array([tick, 7], jnp.uint32)))
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()
    inside = (points == task.domain.clip(points)).all()
    return points, task.domain.decode(points), live, jnp.stack([finite, inside, live.any()])


@jax.jit
def hear(meme, task, state, points, feedback):
    pull_back = functools.partial(jax.vmap(task.domain.pull_back), task.domain.decode(points))
    gradient, jacobian = jax.tree.map(pull_back, (feedback.gradient, feedback.jacobian))
    heard = meme.hear(task, state, points, feedback.replace(gradient=gradient, jacobian=jacobian))
    chex.assert_trees_all_equal_shapes_and_dtypes(heard, state)
    return heard


@jax.jit
def begin(meme, task, values, radius):
    point = task.domain.encode(values)
    return point, meme.init(task, point, radius)


@jax.jit
def resume(meme, task, state, point, radius):
    resumed = meme.resume(task, state, point, radius)
    chex.assert_trees_all_equal_shapes_and_dtypes(resumed, state)
    return resumed


@dataclasses.dataclass
class Search:
    """A meme on `fun`, which returns a number, or residuals whose squares are summed.

    `derivative` replaces the exact one. With `offered=False` the task has no derivatives.
    """

    meme: mj.memes.Meme
    fun: object
    space: object
    start: object
    radius: float = 0.1
    derivative: object = None
    offered: bool = True

    def __post_init__(self):
        self.dtype = jnp.result_type(float)
        self.start = np.asarray(self.start, float)
        self.radius = self.dtype.type(self.radius)
        output = self.fun(self.start)
        domain, _ = build_domain(*lay_out(as_space(self.space)), None)
        residuals = np.size(output) if np.ndim(output) else 0
        self.task = jax.device_put(mj.Task(domain, residuals=residuals, gradients=self.offered, jacobians=self.offered))
        self.point, self.state = begin(self.meme, self.task, self.start, self.radius)
        self.seen = []
        self.values = []
        self.batches = []
        self.value = np.inf
        self.opening = True

    @property
    def done(self):
        return bool(self.state.done)

    @property
    def x(self):
        return self.seen[np.nanargmin(self.values)]

    def evaluations_to(self, target):
        """How many it took to reach a value; infinite if it has not."""
        reached = np.flatnonzero(np.array(self.values) <= target)
        return reached[0] + 1 if len(reached) else np.inf

    def resume(self, values=None):
        if values is not None:
            self.point, _ = begin(self.meme, self.task, np.asarray(values, float), self.radius)
            self.value = np.inf
        self.state = resume(self.meme, self.task, self.state, self.point, self.radius)
        self.opening = True
        return self

    def run(self, evaluations=10_000, target=-np.inf):
        """Go on until done, or for about that many more evaluations."""
        limit = len(self.seen) + evaluations
        while len(self.seen) < limit and not self.done and self.value > target:
            self.tick()
        return self

    def tick(self):
        points, xs, live, checks = map(np.asarray, propose(self.meme, self.task, self.state, len(self.batches)))
        assert checks.all(), f"finite state, inside the bounds, a live row: {checks}"
        assert len(points) == self.meme.width(self.task)
        if self.opening:
            assert live[0] and (points[0] == np.asarray(self.point)).all()
        xs = xs.astype(float)
        with np.errstate(all="ignore"):
            feedback = self._evaluate(xs, live)
        self.seen += list(xs[live])
        self.values += list(feedback.value[live])
        self.batches.append(int(live.sum()))
        self.opening = False
        if feedback.value.min() < self.value:
            self.point = points[feedback.value.argmin()]
            self.value = feedback.value.min()
        self.state = hear(self.meme, self.task, self.state, points, feedback)

    def _evaluate(self, xs, live):
        needs = self.meme.needs(self.task)
        parts = {}
        outputs = np.array([self.fun(x) for x in xs], float)
        values = (outputs if outputs.ndim == 1 else (outputs**2).sum(axis=1)).astype(self.dtype)
        if needs in ("residuals", "jacobian"):
            parts["residuals"] = outputs
        if needs in ("gradient", "jacobian"):
            slopes = self.derivative(xs[0]) if self.derivative else complex_step(self.fun, xs[0])
            parts[needs] = (2 * outputs[0] @ slopes if needs == "gradient" and outputs.ndim > 1 else slopes)[None]
        parts["value"] = np.where(live & np.isfinite(values), values, worst())
        return mj.memes.Feedback(**{name: part.astype(self.dtype) for name, part in parts.items()})


@pytest.fixture
def search():
    return Search


@pytest.fixture
def exact_derivative():
    return complex_step
