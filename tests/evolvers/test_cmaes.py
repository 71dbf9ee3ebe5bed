import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core import algorithm as protocol
from memejax.evolvers.bounds import fold, unfold

KEY = jax.random.key(0)
ask = jax.jit(mj.CMAES.ask)
tell = jax.jit(mj.CMAES.tell)
inject = jax.jit(protocol.inject)


class Textbook:
    """Active CMA-ES on a plain covariance matrix, whitening by a Cholesky factor that may be out of date."""

    def __init__(self, n, size, sigma, diagonal):
        self.n, self.diagonal, self.sigma, self.age = n, diagonal, sigma, 0
        self.mean, self.p_sigma, self.p_c, self.C, self.root = *np.zeros((3, n)), np.eye(n), np.eye(n)
        raw = np.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
        self.mu, mu_bad = (part.sum() ** 2 / (part**2).sum() for part in (raw[raw > 0], raw[raw < 0]))
        freedom = n if diagonal else n * (n + 1) / 2
        self.c_1 = 1 / (2 * (freedom / n + 1) * (n + 1) ** 0.75 + self.mu / 2)
        self.c_mu = min((self.mu + 1 / self.mu - 2 + size / (2 * (size + 5))) * self.c_1, 1 - self.c_1)
        self.c_c, self.c_sigma = np.sqrt(self.mu * self.c_1) / 2, (self.mu + 2) / (n + self.mu + 5)
        self.d_sigma = 1 + self.c_sigma + 2 * max(0, np.sqrt((self.mu - 1) / (n + 1)) - 1)
        limits = 1 + self.c_1 / self.c_mu, 1 + 2 * mu_bad / (self.mu + 2), (1 - self.c_1 - self.c_mu) / n / self.c_mu
        self.w = np.where(raw > 0, raw / raw[raw > 0].sum(), min(limits) * raw / -raw[raw < 0].sum())

    def tell(self, ranked):
        n, c_sigma, c_c = self.n, self.c_sigma, self.c_c
        y = (ranked - self.mean) / self.sigma
        z, good = np.linalg.solve(self.root, y.T).T, self.w.clip(0)
        self.mean = self.mean + self.sigma * good @ y
        self.p_sigma = (1 - c_sigma) * self.p_sigma + np.sqrt(c_sigma * (2 - c_sigma) * self.mu) * good @ z
        length = np.linalg.norm(self.p_sigma) / (np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2)))
        h = length < 1.4 + 2 / (n + 1)
        self.p_c = (1 - c_c) * self.p_c + h * np.sqrt(c_c * (2 - c_c) * self.mu) * good @ y
        w = np.where(self.w > 0, self.w, self.w * n / (z**2).sum(axis=1))
        kept = 1 + self.c_1 * (1 - h) * c_c * (2 - c_c) - self.c_1 - self.c_mu * self.w.sum()
        self.C = kept * self.C + self.c_1 * np.outer(self.p_c, self.p_c) + self.c_mu * (w * y.T) @ y
        self.C = np.diag(np.diag(self.C)) if self.diagonal else self.C
        self.sigma *= np.exp(c_sigma / self.d_sigma * (length - 1))
        self.age += self.c_1 + self.c_mu
        if self.diagonal or n <= 24 or self.age * n > 0.5:
            self.root, self.age = np.linalg.cholesky(self.C), 0


def begin(n=5, size=8, diagonal=False):
    algorithm, task = mj.CMAES(size, 1e-3, diagonal), mj.Problem(None, mj.Box(-0.5, 0.5, shape=n)).task
    return algorithm, task, jax.jit(mj.CMAES.init)(algorithm, task, KEY, jnp.zeros(n))


def generation(algorithm, task, state, fun, seed=0, heard=True):
    request = ask(algorithm, task, state, jax.random.key(seed))
    points = np.asarray(request.points)
    reply = mj.Reply(mj.Score.of(fun(points), None), np.full(len(points), heard))
    return tell(algorithm, task, state, request, reply, KEY), points


def assert_same(gaussian, textbook):
    factor = gaussian.covariance.factor
    root = np.asarray(gaussian.covariance.widths)[:, None] * (np.eye(textbook.n) if factor is None else factor)
    np.testing.assert_allclose(gaussian.mean, textbook.mean, atol=1e-12)
    np.testing.assert_allclose(root, textbook.sigma * textbook.root, atol=1e-12)


def bowl(points):
    return (np.cumsum(points - 0.02, axis=1) ** 2).sum(axis=1)


@pytest.mark.parametrize(("n", "size", "diagonal"), [(5, 8, False), (5, 8, True), (3, 101, False), (30, 14, False)])
def test_the_update_is_the_textbook_one(x64, n, size, diagonal):
    algorithm, task, state = begin(n, size, diagonal)
    textbook = Textbook(n, size, 1e-3, diagonal)
    for seed in range(20):
        state, points = generation(algorithm, task, state, bowl, seed)
        textbook.tell(points[np.argsort(bowl(points))])
        assert_same(state.gaussian, textbook)


def test_an_injected_point_is_clipped_and_ranked_with_the_samples(x64):
    algorithm, task, state = begin()
    newcomers = mj.Population(jnp.array([[0.1] * 5, [0.3, 0, 0, 0, 0]]), mj.Score(jnp.array([5.0, -1.0])))
    state, textbook = inject(algorithm, task, state, newcomers), Textbook(5, 8, 1e-3, False)
    state, points = generation(algorithm, task, state, bowl)
    clipped = 1e-3 * (np.sqrt(5) + 10 / 7) * np.eye(5)[:1]
    textbook.tell(np.concatenate([clipped, points[np.argsort(bowl(points))[:-1]]]))
    assert_same(state.gaussian, textbook)
    state, points = generation(algorithm, task, state, bowl, 1)
    textbook.tell(points[np.argsort(bowl(points))])
    assert_same(state.gaussian, textbook)


def test_empty_newcomers_and_silence_change_nothing(x64):
    algorithm, task, state = begin()
    state, _ = generation(algorithm, task, state, bowl)
    nobody = mj.Population(jnp.full((2, 5), 0.3), task.unheard(2))
    chex.assert_trees_all_equal(inject(algorithm, task, state, nobody), state)
    silent, _ = generation(algorithm, task, state, lambda points: np.full(8, np.nan), heard=False)
    chex.assert_trees_all_close(silent, state, rtol=1e-14)


def test_a_generation_of_failures_widens_the_search_and_keeps_the_mean(x64):
    algorithm, task, state = begin()
    state, _ = generation(algorithm, task, state, lambda points: np.full(8, np.nan))
    np.testing.assert_allclose(state.gaussian.covariance.widths, 1.5e-3)
    assert not state.gaussian.mean.any()


def test_folding_is_smooth_and_onto_the_box_and_can_be_undone(x64):
    domain = mj.Problem(None, mj.Box([2.0, 0.0], [3.0, np.inf]), x0=[2.5, 1.0]).domain
    line = np.tile(np.linspace(-4, 6, 10_001)[:, None], 2)
    folded = np.asarray(jax.jit(jax.vmap(fold, (None, 0)))(domain, line))
    np.testing.assert_allclose([*folded.min(axis=0), *folded.max(axis=0)], [2, 0, 3, 6], atol=1e-12)
    inside = (line[:, 0] > 2.05) & (line[:, 0] < 2.95)
    np.testing.assert_array_equal(folded[inside], line[inside])
    assert np.abs(np.diff(folded, 2, axis=0)).max() < 11 * 1e-3**2
    np.testing.assert_allclose(jax.jit(jax.vmap(unfold, (None, 0, 0)))(domain, folded, line), line, atol=1e-7)


def test_float32_solves_a_condition_number_beyond_its_precision():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    problem = mj.Problem(lambda x: jnp.sum(np.logspace(0, 10, 6) * (rotation @ x) ** 2), [(-5, 5)] * 6)
    assert mj.run(mj.CMAES(), problem, mj.init(mj.CMAES(), problem, 0), 700)[0].best.value < 1e-10


def test_faces_are_reached_at_any_scale_and_fixed_variables_cost_nothing(x64):
    def fun(x, scale):
        return scale * jnp.sum((x[:4] - jnp.array([6, -6, 1, 0])) ** 2 - jnp.array([1, 1, 0, 0]))

    algorithm, spent = mj.CMAES(8), []
    for scale in (1.0, 2.0**-60):
        problem = mj.Problem(fun, [(-5, 5)] * 4 + [(2, 2)] * 16, args=(scale,))
        state = mj.init(algorithm, problem, 0, target=1e-10 * scale)
        spent.append(int(mj.run(algorithm, problem, state, 200)[0].evaluations))
    assert spent[0] == spent[1] < 1100


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(mj.CMAES, {"population_size": 1}), (mj.CMAES, {"sigma": 0.0}), (mj.GrowingCMAES, {"max_batches": 0})],
)
def test_bad_settings_are_refused(kind, settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must"):
        kind(**settings)
