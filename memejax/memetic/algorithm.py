"""`Memetic`: an evolver whose individuals are refined by local searches, which a selector chooses."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, Wrapper, WrapperState, init_state
from memejax.core.checks import require_instance, require_one_of, require_range, require_size
from memejax.core.outcome import Score, worst
from memejax.core.plan import Loop, Plan, Update, focus_on
from memejax.core.population import Population
from memejax.core.pytree import learned, repeat, rows, select, static
from memejax.core.summary import Details, Summary
from memejax.core.task import Task
from memejax.evolvers.ga import GA
from memejax.memetic.impasse import Impasse
from memejax.memetic.lanes import Lanes, group_loops, merit
from memejax.memetic.meme import Meme
from memejax.memetic.memes import applicable
from memejax.memetic.seeding import Refined, Seeding, seeding_for
from memejax.memetic.selector import NO_MEME, Candidates, ChainResults, Selector
from memejax.memetic.selectors import Roulette

_MOST_ROUNDS = 2**20
_NEARBY = 0.01


class MemeticState(WrapperState):
    """The evolver's state, the selector's memory, and the searches under way.

    Attributes:
        chains: Each lane's chain of memes with its results so far. `link` is the place in it that is running.
        efforts: The share of the depth that each place in each chain gets.
        origins: Where each lane's individual began, and `slots` its row in the population.
        usage: The evaluations of the memes that ended a turn in this generation, and `picks` how many turns.
        optimum: The best point at which a search ended in this generation.
        impasse: Where the memes have converged. None for an evolver that makes a new start for every search.
    """

    memory: Any = learned("memory")
    lanes: Lanes
    chains: ChainResults
    efforts: Array
    link: Array
    origins: Array
    slots: Array
    usage: Array
    picks: Array
    optimum: Population
    impasse: Impasse | None


class Memetic(Wrapper[MemeticState]):
    """An evolver with local searches, which learns which of them pays.

    A generation is the evolver's own, then about `lanes * depth` evaluations of local search. Each lane applies one
    meme to one individual for `depth` evaluations. Then the selector hears the result and picks again. The lane
    keeps its individual, and each meme what it has learned, until the search has converged or has no hope.
    A meme that is picked for an individual on which it has already converged starts from a mutation of it.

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
    """

    evolver: Algorithm
    memes: tuple[Meme, ...] | None
    selector: Selector | None
    refine: Any
    depth: Any
    patience: Any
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
            if not applicable(task):
                raise ValueError("no built-in meme applies to this space. Pass memes of your own, or use mj.GA alone")
            return applicable(task)
        # A meme that cannot run is left out, so that one pool serves problems with and without gradients.
        usable = tuple(meme for meme in self.memes if meme.applies(task))
        if not usable:
            raise ValueError(
                f"none of the memes ({', '.join(meme.name for meme in self.memes)}) applies to this problem: "
                "each needs gradients, residuals or a kind of variable that it does not have"
            )
        return usable

    def _selector(self, task: Task) -> Selector:
        # On programs, polishing constants always pays a little, and would crowd out the edits that find new forms.
        selector = self.selector or Roulette(floor=0.0 if task.domain.supports_arithmetic else 0.5)
        return selector.for_pool(len(self.pool(task)))

    def _seeding(self, task: Task) -> Seeding:
        return seeding_for(self.evolver, task, has_memes=Memetic)

    def _depth(self, task: Task) -> Any:
        return 10 * task.domain.size + 20 if self.depth is None else self.depth

    def init(self, task: Task, key: Array, start: Array) -> MemeticState:
        memes = self.pool(task)
        inner = init_state(self.evolver, task, key, start)
        count = self.lanes or self._seeding(task).default_lanes(inner)
        points = repeat(start, count)
        no, zero = jnp.zeros(count, bool), jnp.zeros(count, jnp.int32)
        results = jnp.zeros((count, self._selector(task).chain_length), float)
        chains = ChainResults(no, no, jnp.full(results.shape, NO_MEME, jnp.int32), points, results, results, results)
        tally = jnp.zeros(len(memes), jnp.int32)
        memory, lanes = self._selector(task).init(task, len(memes)), Lanes.idle(task, memes, points)
        nothing = Population(start, task.unheard())
        impasse = Impasse.none(task, len(memes), count) if self._seeding(task).plan() else None
        return MemeticState(inner, memory, lanes, chains, results, zero, points, zero, tally, tally, nothing, impasse)

    def plan(self, task: Task) -> Plan:
        memes, depth = self.pool(task), self._depth(task)

        def begin(state: MemeticState, key: Array) -> MemeticState:
            tally = jnp.zeros_like(state.usage)
            return state.replace(usage=tally, picks=tally, optimum=state.optimum.only(jnp.bool(False)))

        def has_budget(state: MemeticState) -> Array:
            return state.usage.sum().astype(float) < rows(state.link) * jnp.asarray(depth, float)

        # Results go to the evolver before its next generation, and lanes are refilled only after it.
        refill = Update(lambda state, key: self._refill(task, state, key))
        harvest = Update(lambda state, key: self._harvest(task, state, key))
        turns = focus_on("lanes", group_loops(task, memes, self.patience))
        evolve = focus_on("inner", self._seeding(task).plan())
        one_round = (refill, *turns, harvest)
        # With nothing to do between rounds, one is enough for a generation.
        return (
            Update(begin),
            *evolve,
            *((Loop(has_budget, one_round, _MOST_ROUNDS, yields=True),) if evolve else one_round),
        )

    def _harvest(self, task: Task, state: MemeticState, key: Array) -> MemeticState:
        """Book the memes that have stopped, and pass on the results of the chains that have ended."""
        lanes, chains, memes = state.lanes, state.chains, len(state.usage)
        stopped = ~lanes.running
        places = jnp.arange(chains.chain.shape[1], dtype=jnp.int32)[None]
        current = stopped[:, None] & (places == state.link[:, None])
        before = merit(lanes.first, lanes.first)
        after = jnp.where(before < worst(), jnp.minimum(merit(lanes.best.score, lanes.first), before), before)
        following = jnp.where(places == state.link[:, None] + 1, chains.chain, NO_MEME).max(axis=1)
        # A meme that is exhausted does not follow itself.
        ended = stopped & ((following == NO_MEME) | (lanes.exhausted & (following == lanes.meme)))
        chains = chains.replace(
            valid=ended,
            chain=jnp.where(ended[:, None] & (places > state.link[:, None]), NO_MEME, chains.chain),
            before=jnp.where(current, before[:, None], chains.before),
            after=jnp.where(current, after[:, None], chains.after),
            cost=jnp.where(current, lanes.spent[:, None].astype(float), chains.cost),
        )
        ran = stopped[:, None] & (lanes.meme[:, None] == jnp.arange(memes, dtype=jnp.int32)[None])
        final = ended & lanes.exhausted
        learned = lanes.best if self.learning == "lamarckian" else lanes.best.replace(points=state.origins)
        optimum = lanes.best.only(final & lanes.settled).best()
        if state.impasse is not None:
            state = state.replace(impasse=state.impasse.after(lanes.best.score, ran & lanes.settled[:, None], final))
        return state.replace(
            inner=self._seeding(task).absorb(state.inner, Refined(learned.only(ended), state.slots, final), key),
            memory=self._selector(task).learn(task, memes, state.memory, chains),
            lanes=lanes.replace(known=jnp.where(ran, ~lanes.exhausted[:, None], lanes.known)),
            chains=chains,
            usage=state.usage + jnp.where(ran, lanes.spent[:, None], 0).sum(axis=0, dtype=jnp.int32),
            picks=state.picks + ran.sum(axis=0, dtype=jnp.int32),
            optimum=select(optimum.score.beats(state.optimum.score), optimum, state.optimum),
        )

    def _refill(self, task: Task, state: MemeticState, key: Array) -> MemeticState:
        """Give each stopped lane its next meme: the next in its chain, or the first of a new chain."""
        lanes, chains, count = state.lanes, state.chains, rows(state.link)
        start_key, choice_key = random.split(key)
        stopped = ~lanes.running
        ended = stopped & (chains.valid | (chains.chain[:, 0] == NO_MEME))
        fresh = ended & lanes.exhausted
        starts = self._seeding(task).starts(state.inner, start_key, count, self.refine)
        radius = jnp.where(fresh, jnp.clip(starts.radius, jnp.finfo(lanes.radius.dtype).eps ** 0.5, None), lanes.radius)
        parents = select(fresh, starts.parents, lanes.best)
        depth, nowhere = jnp.asarray(self._depth(task), float), jnp.zeros_like(lanes.known)
        candidates = Candidates(parents, fresh, radius, self.summary(task, state).population, nowhere, depth)
        slots, forgotten, impasse = jnp.where(fresh, starts.slots, state.slots), fresh, state.impasse
        if impasse is not None:
            candidates = impasse.mark(candidates)
        pick = self._selector(task).choose(task, len(state.usage), state.memory, candidates, choice_key)
        if impasse is not None:
            pick, jumped = impasse.escape(task, candidates, pick, random.split(choice_key, 3)[2])
            jumped &= ended
            impasse = impasse.replace(jumped=jumped | (impasse.jumped & ~fresh))
            radius = jnp.where(jumped, candidates.radius, radius)
            forgotten = jumped | (fresh & ~_is_heir(parents, lanes.best, radius))
            fresh |= jumped

        # A new individual's score is measured again, since it may have been varied or may be Baldwinian.
        best = select(fresh, Population(pick.points, task.unheard(count)), lanes.best)
        blank = jnp.zeros_like(chains.cost)
        chains = select(ended, ChainResults(~ended, fresh, pick.chain, best.points, blank, blank, blank), chains)
        efforts = select(ended, blank + (1 if pick.effort is None else pick.effort), state.efforts)
        link = jnp.where(ended, 0, state.link + stopped)
        meme, effort = _at(chains.chain, link), _at(efforts, link)
        lanes = lanes.replace(
            best=best,
            first=select(stopped, best.score, lanes.first),
            meme=meme,
            known=lanes.known & ~forgotten[:, None],
            entering=lanes.entering | fresh | (stopped & (lanes.exhausted | (meme != lanes.meme))),
            running=jnp.ones_like(stopped),
            exhausted=jnp.zeros_like(stopped),
            spent=jnp.where(stopped, 0, lanes.spent),
            depth=jnp.ceil(effort * depth).astype(jnp.int32),
            mark=select(stopped, best.score, lanes.mark),
            marked=jnp.where(stopped, 0, lanes.marked),
            radius=radius,
            goal=repeat(starts.goal, count),
            record=repeat(starts.record, count),
            tolerance=repeat(starts.tolerance, count),
        )
        origins = select(fresh, best.points, state.origins)
        return state.replace(
            lanes=lanes, chains=chains, efforts=efforts, link=link, origins=origins, slots=slots, impasse=impasse
        )

    def rescore(self, task: Task, state: MemeticState, score: Score) -> MemeticState:
        """Each search under way measures its point again, and keeps what its meme has learned."""
        lanes, nothing = state.lanes, task.unheard(rows(state.link))
        begun = (lanes.running & ~lanes.entering)[:, None] & (lanes.meme[:, None] == jnp.arange(len(state.usage))[None])
        lanes = lanes.replace(best=lanes.best.replace(score=nothing), first=nothing, mark=nothing, marked=lanes.spent)
        lanes = lanes.replace(known=lanes.known | begun, entering=jnp.ones_like(lanes.entering))
        return super().rescore(task, state.replace(lanes=lanes), score)

    def summary(self, task: Task, state: MemeticState) -> Summary:
        inner = super().summary(task, state)

        def has_converged() -> Array:
            """The evolver has converged, and the leading search has too."""
            lanes = state.lanes
            leading = ~lanes.exhausted & ~lanes.record.beats(lanes.best.score) & lanes.best.score.beats(lanes.first)
            return inner.converged & ~leading.any()

        return inner.replace(
            converged=has_converged,
            optimum=state.optimum,
            details=lambda: inner.details | self._details(task, state),
        )

    def _details(self, task: Task, state: MemeticState) -> Details:
        names = [meme.name for meme in self.pool(task)]
        labels = [name if names.count(name) == 1 else f"{name} {index}" for index, name in enumerate(names)]
        weights = self._selector(task).weights(task, len(names), state.memory)
        figures = {"meme_evaluations": state.usage, "meme_picks": state.picks, "meme_weights": weights}
        return {name: dict(zip(labels, each, strict=True)) for name, each in figures.items() if each is not None}


def _at(table: Array, places: Array) -> Array:
    """One entry of each row."""
    return table[:, 0] if table.shape[1] == 1 else jnp.take_along_axis(table, places[:, None], 1, mode="clip")[:, 0]


def _is_heir(parents: Population, last: Population, radius: Array) -> Array:
    """Whether a lane's new individual is its last one or a better one nearby, so that what the memes know holds."""
    apart = jnp.sqrt(((parents.points - last.points) ** 2).mean(axis=1))
    return ~last.score.beats(parents.score) & (apart <= jnp.maximum(radius, _NEARBY))
