"""`Cooperative`: its settings, and the stages that `minimize` runs for it."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

import jax
import numpy as np
from jax import Array

from memejax.coevolution.discovery import RDG3, Discovery, GradientGrouping
from memejax.coevolution.ecosystem import Ecosystem, EcosystemState, Rules
from memejax.coevolution.emergence import Emergence
from memejax.coevolution.groups import Selection, frozen, resolve
from memejax.coevolution.kinds import sort_into_kinds
from memejax.coevolution.presets import Role
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_instance, require_one_of, require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Plan, Reply
from memejax.core.population import Population
from memejax.core.pytree import repeat, static, take
from memejax.core.summary import Details, Summary
from memejax.core.task import Task

_MAX_SHOWN_CHARACTERS = 200
_NAMED_GROUPS = ("each", "parts", "random", "discover")
# Discovery may have this share of the budget, unless it was asked for by name.
_DISCOVERY_SHARE = 0.3
# About what each method needs. Gradients need it for each bit of the number of variables.
_RDG3_EVALUATIONS_PER_VARIABLE = 15
_GRADIENT_EVALUATIONS_PER_BIT = 4


class Cooperative(Algorithm[EcosystemState]):
    """Cooperative coevolution (Potter and De Jong 1994): a species for each group of variables.

    An individual is scored together with the other species' representatives, which are the parts of the best
    collaboration so far. Species with one algorithm and a like shape share their compiled code.

    Args:
        algorithm: What each species runs, or a list with one for each group. By default it suits the group.
        groups: A list of groups, each a list of indices into the flattened point, a key of the space, or a
            `(key, row)` pair. Or "each" for one variable each, "parts" for one array of the space each, "random", or
            "discover", which works only in `minimize`. None discovers them there if the budget allows, and is
            otherwise "random", or "parts" if there are programs.
        collaboration: "best", or "best_and_random", which also tries random partners and takes the better score.
        schedule: "gain" gives more turns to the species that gain more. "turns" keeps them in order. "together"
            evaluates all species of a kind in one batch, and then tries their best parts combined.
        turn: A turn is as many generations as reach this many evaluations. None is 100 and 20 for each variable,
            or one generation with "together".
        refresh: What a species does with its stored scores when its partners have changed: "shift" them with the
            collaboration's, or "evaluate" them again.
        emergence: An `Emergence`, to have species born and die.
        group_size: The most variables in a random group, or in a pack of variables that interact with none.
        regroup_after: The rounds after which random groups are drawn anew.
        fair_share: With "gain", the share of the evaluations that still goes round in order.
        separable: How many of the last groups are such packs. Discovery sets it.

    Example:
        >>> import memejax as mj
        >>> algorithm = mj.Cooperative(mj.DE(8), groups=[[0, 1], [2, 3]], schedule="turns")
        >>> algorithm.groups
        ((0, 1), (2, 3))
        >>> mj.minimize(mj.problems.sphere, [(-5, 5)] * 4, algorithm=algorithm, max_evals=4000).fun < 0.01
        True
    """

    searches_any_space = True

    algorithms: tuple[Algorithm | None, ...]
    rules: Rules
    assignment: tuple[int, ...] | None = static()
    groups: Selection | None = static()
    group_size: int = static()
    separable: int = static()

    def __init__(
        self,
        algorithm: Algorithm | Sequence[Algorithm | None] | None = None,
        groups: str | Iterable[object] | None = None,
        collaboration: Literal["best", "best_and_random"] = "best",
        schedule: Literal["gain", "turns", "together"] = "gain",
        turn: int | None = None,
        refresh: Literal["shift", "evaluate"] = "shift",
        emergence: Emergence | None = None,
        group_size: int = 100,
        regroup_after: int = 3,
        fair_share: float = 0.3,
        separable: int = 0,
    ) -> None:
        listed = list(algorithm) if isinstance(algorithm, Sequence) else [algorithm]
        distinct = {id(each): each for each in listed}
        for each in distinct.values():
            if each is not None:
                require_instance("algorithm", each, Algorithm, "mj.CMAES()")
        if isinstance(groups, str):
            require_one_of("groups", groups, _NAMED_GROUPS)
        elif isinstance(groups, int):
            raise TypeError(f"groups must be a list of groups, not {groups}; for random ones, set group_size")
        selection = None if groups is None else frozen(groups)
        if selection == "discover" and isinstance(algorithm, Sequence):
            raise ValueError("a list of algorithms needs groups that are known beforehand")
        require_one_of("collaboration", collaboration, ("best", "best_and_random"))
        require_one_of("schedule", schedule, ("gain", "turns", "together"))
        require_one_of("refresh", refresh, ("shift", "evaluate"))
        require_range("turn", turn, 1, 2**30)
        require_size("group_size", group_size)
        require_size("separable", separable, 0)
        require_range("regroup_after", regroup_after, 1)
        require_range("fair_share", fair_share, 0.01, 1)
        if emergence is not None:
            require_instance("emergence", emergence, Emergence, "mj.Emergence()")
            if selection in (None, "random", "discover"):
                raise ValueError("emergence needs groups that say which variables each species owns")

        # Each distinct algorithm is stored once, so that the species that run it can share compiled code.
        index_of = {identity: index for index, identity in enumerate(distinct)}
        assignment = tuple(index_of[id(each)] for each in listed) if isinstance(algorithm, Sequence) else None
        rules = Rules(
            turn=turn,
            fair_share=fair_share if schedule == "gain" else 1.0,
            regroup_after=regroup_after,
            emergence=emergence,
            strangers=collaboration != "best",
            together=schedule == "together",
            refresh=refresh,
        )
        self._set(
            algorithms=tuple(distinct.values()),
            rules=rules,
            assignment=assignment,
            groups=selection,
            group_size=group_size,
            separable=separable,
        )

    def replace(self, **changes: object) -> Self:
        """A copy with some of its stored fields changed."""
        copy = object.__new__(type(self))
        copy._set(**(vars(self) | changes))
        return copy

    def _shown(self) -> dict[str, object]:
        rules = self.rules
        shown: dict[str, object] = {
            "algorithm": self.algorithms[0],
            "groups": self.groups,
            "collaboration": "best_and_random" if rules.strangers else "best",
            "turn": rules.turn,
            "refresh": rules.refresh,
            "emergence": rules.emergence,
            "group_size": self.group_size,
            "regroup_after": rules.regroup_after,
            "separable": self.separable,
        }
        if self.assignment is not None:
            shown["algorithm"] = tuple(self.algorithms[index] for index in self.assignment)
        if isinstance(self.groups, tuple) and len(repr(self.groups)) > _MAX_SHOWN_CHARACTERS:
            shown["groups"] = f"{len(self.groups)} groups"
        if rules.together:
            shown["schedule"] = "together"
        else:
            shown["fair_share"] = rules.fair_share
        return shown

    def discovery(self, task: Task, budget: int) -> Discovery | None:
        """The search for its groups that `minimize` runs first, if they are wanted and the budget allows it."""
        domain = task.domain
        is_possible = domain.supports_arithmetic and not task.noisy
        if self.groups == "discover" and not is_possible:
            raise ValueError("groups cannot be discovered for a noisy objective, or among programs")
        is_wanted = self.groups in (None, "discover") and not self.assignment
        if not (is_wanted and is_possible):
            return None
        max_evaluations = _DISCOVERY_SHARE * budget if self.groups is None else np.inf
        if task.gradients and domain.is_continuous and not task.constrained:
            is_affordable = max_evaluations > _GRADIENT_EVALUATIONS_PER_BIT * domain.size.bit_length()
            return GradientGrouping(max_evaluations) if is_affordable else None
        is_affordable = max_evaluations >= _RDG3_EVALUATIONS_PER_VARIABLE * domain.size
        return RDG3(max_evaluations) if is_affordable else None

    def with_groups(self, labels: np.ndarray) -> Self:
        """The same with the groups that a `discovery` has found."""
        linked, packs = Discovery.found(labels, self.group_size)
        return self.replace(groups=frozen(linked + packs), separable=len(packs))

    def _resolved_groups(self, task: Task, selection: Selection) -> list[np.ndarray]:
        """Each group's flat indices. The bits of an `Emergence` belong to no group."""
        emergence = self.rules.emergence
        if emergence is None:
            return resolve(task, selection, self.group_size, unowned=np.empty(0, int))
        bits = emergence.bits(task)
        groups = resolve(task, selection, self.group_size, unowned=bits)
        num_permanent = len(groups) - len(bits)
        num_alive = num_permanent + emergence.start
        if num_permanent < 0 or not 0 < num_alive <= len(groups):
            raise ValueError(
                f"the mask has {len(bits)} bits, so it needs as many groups, and a start that leaves 1 to all alive"
            )
        return groups

    def _ecosystem(self, task: Task) -> Ecosystem:
        selection = self.groups
        if selection == "discover":
            raise ValueError("groups are discovered only by minimize, and not inside SurrogateAssisted or Cooperative")
        if selection is None:
            selection = "random" if task.domain.supports_arithmetic else "parts"
        groups = self._resolved_groups(task, selection)
        assignment = (0,) * len(groups) if self.assignment is None else self.assignment
        if len(assignment) != len(groups):
            raise ValueError(f"there are {len(groups)} groups but {len(assignment)} algorithms")

        is_random = selection == "random"
        role: Role = "random" if is_random else "linked"
        pack_role: Role = "separable"
        roles = [role] * (len(groups) - self.separable) + [pack_role] * self.separable
        kinds = sort_into_kinds(task, groups, [self.algorithms[index] for index in assignment], roles)
        return Ecosystem(task, kinds, self.rules, regroups=is_random and len(groups) > 1 and len(kinds) == 1)

    def init(self, task: Task, key: Array, start: Array) -> EcosystemState:
        return self._ecosystem(task).init(key, start)

    def plan(self, task: Task) -> Plan:
        return self._ecosystem(task).plan()

    def observe(
        self, task: Task, state: EcosystemState, points: Array, reply: Reply, slots: Array | None = None
    ) -> EcosystemState:
        newcomers = Population(points, reply.score)
        emergence = self.rules.emergence
        if emergence is not None:
            # Only the ecosystem itself decides which species live.
            living = jax.vmap(lambda point: emergence.living(task, point))(newcomers.points)
            has_same_species = (living == emergence.living(task, state.context.points)[None]).all(axis=1)
            newcomers = newcomers.only(has_same_species)
        context = state.context.or_better(task.domain, newcomers.best(task.domain))
        return state.replace(context=context, needs_evaluation=state.needs_evaluation & context.score.failed)

    def rescore(self, task: Task, state: EcosystemState, score: Score) -> EcosystemState:
        return state.replace(context=state.context.replace(score=take(score, 0)))

    def summary(self, task: Task, state: EcosystemState) -> Summary:
        """The population is the best collaboration. The details have the last turn's `species`, and who is `alive`."""

        def details() -> Details:
            emergence = self.rules.emergence
            alive = {} if emergence is None else {"alive": emergence.living(task, state.context.points)}
            return {"species": state.scheduler.current, **alive}

        return Summary(task, lambda: repeat(state.context, 1), details=details)
