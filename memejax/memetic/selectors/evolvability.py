"""The variation operator and the meme that promise most together."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.checks import require_one_of, require_range, require_size
from memejax.core.outcome import worst
from memejax.core.pytree import select, static
from memejax.core.task import Task
from memejax.memetic.lanes import merit
from memejax.memetic.selector import Candidates, Pick
from memejax.memetic.selectors.learner import Memory, random_argmax
from memejax.memetic.selectors.records import RecordKeeper, Records
from memejax.memetic.variation import OPERATORS


class Evolvability(RecordKeeper):
    """Picks a variation operator and a meme together (Le, Ong, Jin and Sendhoff).

    Each meme keeps records of its starts y, refined values g and costs c. For a new individual x and an operator with
    the density q, they are weighted by `w = q(y | x) / sum(q(y | x))`, and the pair is worth
    `(f(x) - sum(w g)) / sum(w c)`. The best pair is applied if that is positive.

    It never is for the best individual, nor along a search that descends. There the same weights are put on the
    records' own rewards, and x is varied only if the chosen meme has converged on it. `Learner` has the other settings.

    Args:
        operators: Any of "gaussian", "cauchy" and "crossover". The mutations are as wide as the candidates' radius.
        cutoff: A record counts if its log density is at most this much, for each variable, below the operator's peak.
        always_vary: A new individual with no positive pair gets a random one, as in `Evolvability.literal()`.
        capacity: How many records are kept. The oldest make way.

    Example:
        >>> import memejax as mj
        >>> selector = mj.selectors.Evolvability(operators=["gaussian", "crossover"])
        >>> mj.Memetic(mj.DE(), selector=selector).selector
        Evolvability(operators=('gaussian', 'crossover'))
    """

    operators: tuple[str, ...] = static(default=tuple(OPERATORS))
    cutoff: float = 3.0
    always_vary: bool = static(default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(operators=(self.operators,) if isinstance(self.operators, str) else tuple(self.operators))
        require_size("the number of operators", len(self.operators))
        for name in self.operators:
            require_one_of("each operator", name, tuple(OPERATORS))
        require_range("cutoff", self.cutoff, 0, 1e30)

    @classmethod
    def _published(cls) -> dict[str, object]:
        return super()._published() | {"always_vary": True, "warmup": 0}

    def choose(self, task: Task, memes: int, memory: Memory[Records], candidates: Candidates, key: Array) -> Pick:
        pair_key, tie_key, pick_key, vary_key = random.split(key, 4)
        turns = memory.own.turns
        parents = candidates.parents
        weights = self._record_weights(task, memes, memory, candidates)
        cost = jnp.maximum((weights * turns.cost[None, None, None]).sum(axis=3), 1)

        def per_evaluation(gains: Array) -> Array:
            return (weights * gains[:, None, None]).sum(axis=3) / cost

        # The published rule: the gain that each pair of an operator and a meme promises for each evaluation.
        gains = merit(parents.score, parents.score)[:, None] - turns.after[None]
        promise = per_evaluation(jnp.clip(gains, -worst() / 2, worst() / 2)).reshape(len(gains), -1)
        # Where no pair is positive they all tie, which makes the choice a random one.
        promise = jnp.where(parents.score.failed[:, None], 0, jnp.maximum(promise, 0))
        operator, paired_meme = jnp.divmod(random_argmax(pair_key, promise), memes)
        paired = candidates.fresh & ((promise.max(axis=1) > 0) | self.always_vary)

        # Without such a pair, the memes are judged by the rewards of the same records.
        earned = per_evaluation(self._rewards(memory, turns)[None]).max(axis=1)
        has_records = (weights > 0).any(axis=(1, 3))
        worth = self._discount_converged(self._worth_here(memory, earned, has_records), candidates)
        favourite = jnp.where(paired, paired_meme, random_argmax(tie_key, worth))
        pick = self._pick(memory, candidates, worth, favourite, pick_key)
        varied = paired | candidates.has_converged(pick.chain[:, 0])
        variations = self._vary(task, candidates, operator, vary_key)
        return pick.replace(points=select(varied, variations, parents.points))

    def _record_weights(self, task: Task, memes: int, memory: Memory[Records], candidates: Candidates) -> Array:
        """An array [lanes, operators, memes, records]. A meme's weights sum to 1, or to 0 if no record counts."""
        records = memory.own
        population = candidates.population.points

        def log_densities(start: Array, parent: Array, radius: Array) -> Array:
            arguments = (task.domain, start, parent, radius, population)
            return jnp.stack([OPERATORS[name].log_density(*arguments) for name in self.operators])

        of_records = jax.vmap(log_densities, (0, None, None), 1)
        logs = jax.vmap(of_records, (None, 0, 0))(records.points, candidates.parents.points, candidates.radius)
        is_near = (logs >= -self.cutoff * task.domain.size) & (records.weight > 0)[None, None]
        counted = is_near[:, :, None] & records.of_each(memes)[None, None]
        logs = (logs + jnp.log(records.weight)[None, None])[:, :, None]
        return jax.nn.softmax(jnp.where(counted, logs, -worst())) * counted

    def _vary(self, task: Task, candidates: Candidates, operator: Array, key: Array) -> Array:
        def vary(key: Array, index: Array, parent: Array, radius: Array) -> Array:
            arguments = (key, task.domain, parent, radius, candidates.population.points)
            return jnp.stack([OPERATORS[name].vary(*arguments) for name in self.operators])[index]

        return jax.vmap(vary)(random.split(key, len(operator)), operator, candidates.parents.points, candidates.radius)
