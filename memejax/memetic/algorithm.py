"""`Memetic`: an evolver whose individuals are refined by local searches, which a selector chooses."""

import math
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, Wrapper, WrapperState, init_state
from memejax.core.checks import require_instance, require_one_of, require_range, require_size
from memejax.core.outcome import Score, worst
from memejax.core.plan import Loop, Plan, Update, focus_on
from memejax.core.population import Population
from memejax.core.pytree import learned, repeat, rows, select, static, take
from memejax.core.summary import Details, Endings, Summary
from memejax.core.task import Task
from memejax.evolvers.ga import GA
from memejax.memetic.lanes import Lanes, group_loops, merit
from memejax.memetic.meme import Meme
from memejax.memetic.memes import applicable
from memejax.memetic.perturbation import PerturbationState
from memejax.memetic.seeding import Refined, Seeding, seeding_for
from memejax.memetic.selector import NO_MEME, Candidates, ChainResults, Selector
from memejax.memetic.selectors import Roulette

# A loop needs a limit. The generation's evaluations run out long before this one.
_MAX_ROUNDS = 2**20
# Within this distance, in coordinates, what the memes have learned at one point still holds at another.
_NEARBY = 0.01
# The default depth, in evaluations.
_BASE_DEPTH = 20
_DEPTH_PER_VARIABLE = 10
# On programs, polishing constants always pays a little, and would crowd out the edits that find new forms.
_FLOOR_ON_PROGRAMS = 0.5


class MemeticState(WrapperState):
    """The evolver's state, the selector's memory, and the searches under way.

    Attributes:
        chains: Each lane's chain of memes, with its results so far.
        efforts: The share of the depth that each place in each chain gets.
        position: The place in each chain that is running.
        origins: Where each lane's individual began.
        slots: Its row in the population.
        meme_turns: For each meme, how many turns it has ended in this generation.
        meme_evals: The evaluations of those turns.
        optimum: The best point at which a search ended in this generation.
        endings: Those of this generation, if each search has a new start.
        perturbation: Where the memes have converged. None for an evolver that makes a new start for every search.
    """

    memory: object = learned("memory")
    lanes: Lanes
    chains: ChainResults
    efforts: Array
    position: Array
    origins: Array
    slots: Array
    meme_evals: Array
    meme_turns: Array
    optimum: Population
    endings: Endings | None
    perturbation: PerturbationState | None


class Memetic(Wrapper[MemeticState]):
    """An evolver with local searches, which learns which of them pays.

    A generation is the evolver's own, then about `lanes * depth` evaluations of local search. Each lane applies one
    meme to one individual for `depth` evaluations. Then the selector hears the result and picks again. The lane
    keeps its individual, and each meme what it has learned, until the search has converged or has no hope.
    A meme that is picked for an individual on which it has already converged starts from a perturbation of it.

    Args:
        evolver: Any algorithm; a `GA` if left out.
        memes: The pool; every meme that applies if left out.
        selector: How memes are chosen; `Roulette` if left out, with a `floor` of 0.5 on programs.
        learning: "lamarckian" writes refined points back. "baldwinian" gives their scores to the starts instead.
        refine: Who is refined: the best share of the population that starts are drawn from. 0 is only the best.
        depth: The evaluations of a whole turn; a selector may give less. By default it grows with the dimension.
        lanes: How many searches run at once. By default it follows the evolver's population.
        patience: A search that trails the best is dropped when, at its recent pace, catching up would take more than
            this many of its meme's windows.

    Example:
        >>> import memejax as mj
        >>> algorithm = mj.Memetic(mj.DE(), memes=[mj.memes.LBFGS(), mj.memes.Coordinate()])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False)
        >>> algorithm.pool(problem.task)  # LBFGS is left out, since it needs gradients.
        (Coordinate(),)
    """

    evolver: Algorithm
    memes: tuple[Meme, ...] | None
    selector: Selector | None
    refine: float
    depth: int | None
    patience: float
    learning: str = static()
    lanes: int | None = static()

    def __init__(
        self,
        evolver: Algorithm | None = None,
        memes: Sequence[Meme] | None = None,
        selector: Selector | None = None,
        learning: Literal["lamarckian", "baldwinian"] = "lamarckian",
        refine: float = 0.0,
        depth: int | None = None,
        lanes: int | None = None,
        patience: float = 20.0,
    ) -> None:
        evolver = GA() if evolver is None else evolver
        require_instance("evolver", evolver, Algorithm, "mj.DE()")
        if selector is not None:
            require_instance("selector", selector, Selector, "mj.selectors.Roulette()")
        if memes is not None:
            memes = (memes,) if isinstance(memes, Meme) else tuple(memes)
            require_size("the number of memes", len(memes))
            for meme in memes:
                require_instance("each meme", meme, Meme, "mj.memes.LBFGS()")
        require_one_of("learning", learning, ("lamarckian", "baldwinian"))
        require_range("refine", refine, 0, 1)
        require_range("depth", depth, 1, 2**24)
        require_range("patience", patience, 1, math.inf)
        require_size("lanes", lanes)
        self._set(evolver=evolver, memes=memes, selector=selector, learning=learning)
        self._set(refine=refine, depth=depth, lanes=lanes, patience=patience)

    @property
    def inner(self) -> Algorithm:
        return self.evolver

    def pool(self, task: Task) -> tuple[Meme, ...]:
        """The memes in use on a task."""
        if self.memes is None:
            memes = applicable(task)
            if not memes:
                raise ValueError("no built-in meme applies to this space. Pass memes of your own, or use mj.GA alone")
            return memes
        # A meme that cannot run is left out, so that one pool serves problems with and without gradients.
        usable = tuple(meme for meme in self.memes if meme.applies(task))
        if not usable:
            raise ValueError(
                f"none of the memes ({', '.join(meme.name for meme in self.memes)}) applies to this problem: "
                "each needs gradients, residuals or a kind of variable that it does not have"
            )
        return usable

    def _selector(self, task: Task) -> Selector:
        selector = self.selector or Roulette(floor=0.0 if task.domain.supports_arithmetic else _FLOOR_ON_PROGRAMS)
        return selector.for_pool(len(self.pool(task)))

    def _seeding(self, task: Task) -> Seeding:
        return seeding_for(self.evolver, task, has_memes=Memetic)

    def _depth(self, task: Task) -> int:
        return _DEPTH_PER_VARIABLE * task.domain.size + _BASE_DEPTH if self.depth is None else self.depth

    def init(self, task: Task, key: Array, start: Array) -> MemeticState:
        memes = self.pool(task)
        inner = init_state(self.evolver, task, key, start)
        seeding = self._seeding(task)
        selector = self._selector(task)
        num_lanes = self.lanes or seeding.default_lanes(inner)
        points = repeat(start, num_lanes)
        false = jnp.zeros(num_lanes, bool)
        per_lane = jnp.zeros(num_lanes, jnp.int32)
        per_place = jnp.zeros((num_lanes, selector.chain_length), float)
        per_meme = jnp.zeros(len(memes), jnp.int32)
        chains = ChainResults(
            valid=false,
            fresh=false,
            chain=jnp.full(per_place.shape, NO_MEME, jnp.int32),
            points=points,
            before=per_place,
            after=per_place,
            cost=per_place,
        )
        return MemeticState(
            inner=inner,
            memory=selector.init(task, len(memes)),
            lanes=Lanes.idle(task, memes, points),
            chains=chains,
            efforts=per_place,
            position=per_lane,
            origins=points,
            slots=per_lane,
            meme_evals=per_meme,
            meme_turns=per_meme,
            optimum=Population(start, task.unheard()),
            endings=None if seeding.plan() else Endings.at(Population(start, task.unheard())),
            perturbation=PerturbationState.start(task, len(memes), num_lanes) if seeding.plan() else None,
        )

    def plan(self, task: Task) -> Plan:
        memes = self.pool(task)
        depth = self._depth(task)

        def reset_counts(state: MemeticState, key: Array) -> MemeticState:
            zeros = jnp.zeros_like(state.meme_evals)
            return state.replace(meme_evals=zeros, meme_turns=zeros, optimum=state.optimum.only(jnp.bool(False)))

        def has_budget(state: MemeticState) -> Array:
            return state.meme_evals.sum().astype(float) < rows(state.position) * jnp.asarray(depth, float)

        # Results go to the evolver before its next generation, and lanes are refilled only after it.
        refill = Update(lambda state, key: self._refill(task, state, key))
        collect = Update(lambda state, key: self._collect(task, state, key))
        turns = focus_on("lanes", group_loops(task, memes, self.patience))
        evolve = focus_on("inner", self._seeding(task).plan())
        one_round = (refill, *turns, collect)
        if not evolve:
            # With nothing to do between rounds, one is enough for a generation.
            return (Update(reset_counts), *one_round)
        return (Update(reset_counts), *evolve, Loop(has_budget, one_round, _MAX_ROUNDS, yields=True))

    def _collect(self, task: Task, state: MemeticState, key: Array) -> MemeticState:
        """Count the turns that have ended, and pass on the results of the chains that have ended."""
        lanes = state.lanes
        num_memes = len(state.meme_evals)
        stopped = ~lanes.running
        chains = _record_turns(state.chains, lanes, state.position, stopped)
        # Which meme has just had its turn in each lane, [lanes, memes].
        ran = stopped[:, None] & (lanes.meme[:, None] == jnp.arange(num_memes, dtype=jnp.int32)[None])
        final = chains.valid & lanes.exhausted
        found = lanes.best if self.learning == "lamarckian" else lanes.best.replace(points=state.origins)
        refined = Refined(found.only(chains.valid), state.slots, final)
        optimum = lanes.best.only(final & lanes.converged).best()
        perturbation = state.perturbation
        if perturbation is not None:
            perturbation = perturbation.update(lanes.best.score, ran & lanes.converged[:, None], final)
        new_evals = jnp.where(ran, lanes.num_evals[:, None], 0).sum(axis=0, dtype=jnp.int32)
        return state.replace(
            inner=self._seeding(task).absorb(state.inner, refined, key),
            memory=self._selector(task).learn(task, num_memes, state.memory, chains),
            lanes=lanes.replace(resumable=jnp.where(ran, ~lanes.exhausted[:, None], lanes.resumable)),
            chains=chains,
            meme_evals=state.meme_evals + new_evals,
            meme_turns=state.meme_turns + ran.sum(axis=0, dtype=jnp.int32),
            optimum=select(optimum.score.beats(state.optimum.score), optimum, state.optimum),
            endings=None if state.endings is None else _endings(lanes, final, state.slots),
            perturbation=perturbation,
        )

    def _refill(self, task: Task, state: MemeticState, key: Array) -> MemeticState:
        """Give each stopped lane its next meme: the next in its chain, or the first of a new chain."""
        lanes = state.lanes
        num_lanes = rows(state.position)
        depth = jnp.asarray(self._depth(task), float)
        start_key, choice_key = random.split(key)

        # A lane whose chain has ended gets a new chain. If its search is exhausted, it gets a fresh individual too.
        stopped = ~lanes.running
        ended = stopped & (state.chains.valid | (state.chains.chain[:, 0] == NO_MEME))
        fresh = ended & lanes.exhausted
        starts = self._seeding(task).starts(state.inner, start_key, num_lanes, self.refine)
        min_radius = jnp.finfo(lanes.radius.dtype).eps ** 0.5
        radius = jnp.where(fresh, jnp.clip(starts.radius, min_radius, None), lanes.radius)
        parents = select(fresh, starts.parents, lanes.best)
        slots = jnp.where(fresh, starts.slots, state.slots)

        # The selector picks. A meme that has already converged on its individual starts from a perturbation of it.
        candidates = Candidates(
            parents=parents,
            fresh=fresh,
            radius=radius,
            population=self.summary(task, state).population,
            converged=jnp.zeros_like(lanes.resumable),
            depth=depth,
        )
        perturbation = state.perturbation
        if perturbation is not None:
            candidates = perturbation.mark(candidates)
        pick = self._selector(task).choose(task, len(state.meme_evals), state.memory, candidates, choice_key)
        forget_states = fresh
        if perturbation is not None:
            pick, perturbed = perturbation.perturb(task, candidates, pick, random.split(choice_key, 3)[2])
            perturbed &= ended
            perturbation = perturbation.replace(perturbed=perturbed | (perturbation.perturbed & ~fresh))
            radius = jnp.where(perturbed, candidates.radius, radius)
            forget_states = perturbed | (fresh & ~_continues_search(parents, lanes.best, radius))
            fresh |= perturbed

        # A new individual's score is measured again, since it may have been varied or may be Baldwinian.
        best = select(fresh, Population(pick.points, task.unheard(num_lanes)), lanes.best)
        zeros = jnp.zeros_like(state.chains.cost)
        new_chains = ChainResults(
            valid=~ended, fresh=fresh, chain=pick.chain, points=best.points, before=zeros, after=zeros, cost=zeros
        )
        chains = select(ended, new_chains, state.chains)
        new_efforts = zeros + (1 if pick.effort is None else pick.effort)
        efforts = select(ended, new_efforts, state.efforts)
        position = jnp.where(ended, 0, state.position + stopped)
        meme = _at(chains.chain, position)
        takes_over = stopped & (lanes.exhausted | (meme != lanes.meme))
        lanes = lanes.replace(
            best=best,
            start_score=select(stopped, best.score, lanes.start_score),
            meme=meme,
            resumable=lanes.resumable & ~forget_states[:, None],
            needs_setup=lanes.needs_setup | fresh | takes_over,
            running=jnp.ones_like(stopped),
            exhausted=jnp.zeros_like(stopped),
            num_evals=jnp.where(stopped, 0, lanes.num_evals),
            max_evals=jnp.ceil(_at(efforts, position) * depth).astype(jnp.int32),
            review_score=select(stopped, best.score, lanes.review_score),
            review_evals=jnp.where(stopped, 0, lanes.review_evals),
            radius=radius,
            goal=repeat(starts.goal, num_lanes),
            record=repeat(starts.record, num_lanes),
            tolerance=repeat(starts.tolerance, num_lanes),
        )
        return state.replace(
            lanes=lanes,
            chains=chains,
            efforts=efforts,
            position=position,
            origins=select(fresh, best.points, state.origins),
            slots=slots,
            perturbation=perturbation,
        )

    def rescore(self, task: Task, state: MemeticState, score: Score) -> MemeticState:
        """Each search under way measures its point again, and keeps what its meme has learned."""
        lanes = state.lanes
        unheard = task.unheard(rows(state.position))
        under_way = lanes.running & ~lanes.needs_setup
        is_current = lanes.meme[:, None] == jnp.arange(len(state.meme_evals))[None]
        lanes = lanes.replace(
            best=lanes.best.replace(score=unheard),
            start_score=unheard,
            review_score=unheard,
            review_evals=lanes.num_evals,
            resumable=lanes.resumable | (under_way[:, None] & is_current),
            needs_setup=jnp.ones_like(lanes.needs_setup),
        )
        return super().rescore(task, state.replace(lanes=lanes), score)

    def summary(self, task: Task, state: MemeticState) -> Summary:
        inner = super().summary(task, state)

        def has_converged() -> Array:
            """The evolver has converged, and the leading search has too."""
            lanes = state.lanes
            has_gained = lanes.best.score.beats(lanes.start_score)
            leading = ~lanes.exhausted & ~lanes.record.beats(lanes.best.score) & has_gained
            return inner.converged & ~leading.any()

        return inner.replace(
            converged=has_converged,
            optimum=state.optimum,
            endings=lambda: state.endings or inner.endings,
            details=lambda: inner.details | self._details(task, state),
        )

    def _details(self, task: Task, state: MemeticState) -> Details:
        names = [meme.name for meme in self.pool(task)]
        labels = [name if names.count(name) == 1 else f"{name} {index}" for index, name in enumerate(names)]
        weights = self._selector(task).weights(task, len(names), state.memory)
        figures = {"meme_evaluations": state.meme_evals, "meme_picks": state.meme_turns, "meme_weights": weights}
        return {name: dict(zip(labels, each, strict=True)) for name, each in figures.items() if each is not None}


def _endings(lanes: Lanes, final: Array, walks: Array) -> Endings:
    """Of the hops that have ended. Their attempt is the walk of the best."""
    score = lanes.best.score
    worst_lane = jax.tree.map(lambda leaf: jnp.where(final, -leaf, jnp.inf), score).argbest()
    best_lane = lanes.best.only(final & lanes.converged).score.argbest()
    return Endings(final.sum(dtype=jnp.int32), take(lanes.best, worst_lane).only(final.any()), take(walks, best_lane))


def _record_turns(chains: ChainResults, lanes: Lanes, position: Array, stopped: Array) -> ChainResults:
    """The chains with the results of the lanes that have `stopped`. Those that end with this turn are `valid`."""
    places = jnp.arange(chains.chain.shape[1], dtype=jnp.int32)[None]
    current = stopped[:, None] & (places == position[:, None])
    before = merit(lanes.start_score, lanes.start_score)
    reached = merit(lanes.best.score, lanes.start_score)
    # Getting away from a start that failed is no gain that could be measured.
    after = jnp.where(before < worst(), jnp.minimum(reached, before), before)
    next_meme = jnp.where(places == position[:, None] + 1, chains.chain, NO_MEME).max(axis=1)
    # A meme that is exhausted does not follow itself.
    would_repeat = lanes.exhausted & (next_meme == lanes.meme)
    ended = stopped & ((next_meme == NO_MEME) | would_repeat)
    never_run = ended[:, None] & (places > position[:, None])
    return chains.replace(
        valid=ended,
        chain=jnp.where(never_run, NO_MEME, chains.chain),
        before=jnp.where(current, before[:, None], chains.before),
        after=jnp.where(current, after[:, None], chains.after),
        cost=jnp.where(current, lanes.num_evals[:, None].astype(float), chains.cost),
    )


def _at(table: Array, places: Array) -> Array:
    """One entry of each row."""
    if table.shape[1] == 1:
        return table[:, 0]
    return jnp.take_along_axis(table, places[:, None], axis=1, mode="clip")[:, 0]


def _continues_search(parents: Population, last: Population, radius: Array) -> Array:
    """Whether a lane's new individual is its last one or a better one nearby, so that what the memes know holds."""
    distance = jnp.sqrt(((parents.points - last.points) ** 2).mean(axis=1))
    return ~last.score.beats(parents.score) & (distance <= jnp.maximum(radius, _NEARBY))
