"""The one table that says which recipe runs when. The manual's table is made from it."""

from collections.abc import Callable
from typing import NamedTuple

from memejax.coevolution.cooperative import Cooperative
from memejax.core.algorithm import Algorithm
from memejax.memetic.memes.pool import applicable
from memejax.presets import recipes
from memejax.presets.situation import Situation

# Models are fitted to so few points that they help little above this dimension, and each constraint needs its own.
_MOST_MODELLED_VARIABLES = 200
_MOST_MODELLED_CONSTRAINTS = 64
# A budget up to this, for each variable and within these limits, says that the objective is costly.
_SMALL_BUDGET_PER_VARIABLE = 100
_LEAST_SMALL_BUDGET = 500
_MOST_SMALL_BUDGET = 2000
# From this dimension on, finding the groups of variables is worth a second compilation.
_LEAST_FOR_GROUPS = 500


class Rule(NamedTuple):
    when: str
    holds: Callable[[Situation], bool]
    recipe: Callable[[Situation], Algorithm]


def _is_costly(situation: Situation) -> bool:
    """A small budget, or the trouble taken to run workers, says so."""
    if situation.max_evals is None:
        return situation.workers > 1
    small = min(max(_SMALL_BUDGET_PER_VARIABLE * situation.size, _LEAST_SMALL_BUDGET), _MOST_SMALL_BUDGET)
    return situation.max_evals <= small * situation.workers


def _suits_surrogates(situation: Situation) -> bool:
    task = situation.task
    fits = situation.size <= _MOST_MODELLED_VARIABLES and task.constraints <= _MOST_MODELLED_CONSTRAINTS
    # Residuals say more than any model of their sum.
    has_better_way = task.residuals > 0 and situation.workers == 1
    can_model = fits and task.domain.supports_arithmetic and not has_better_way
    return situation.in_python and _is_costly(situation) and can_model


def _suits_groups(situation: Situation) -> bool:
    task = situation.task
    if situation.size < _LEAST_FOR_GROUPS or task.constrained or task.residuals or not task.domain.is_continuous:
        return False
    return Cooperative().discovery(task, situation.budget) is not None


RULES = (
    Rule(
        f"`jit=False` with a `max_evals` of at most {_SMALL_BUDGET_PER_VARIABLE} a variable (but {_LEAST_SMALL_BUDGET} "
        f"to {_MOST_SMALL_BUDGET:,}) for each worker, or with several workers and no `max_evals`; and `Optimizer`. "
        f"It takes up to {_MOST_MODELLED_VARIABLES} numbers and {_MOST_MODELLED_CONSTRAINTS} constraints, and "
        "residuals only with workers",
        _suits_surrogates,
        recipes.surrogates,
    ),
    Rule("Several workers, or `Optimizer`", lambda own: own.workers > 1, recipes.wide_generations),
    Rule("Noise", lambda own: own.task.noisy, recipes.averaging),
    Rule("A space of your own, to which no meme applies", lambda own: not applicable(own.task), recipes.genetic),
    Rule(
        "Programs, or a space of your own beside numbers",
        lambda own: not own.task.domain.supports_arithmetic,
        recipes.programs,
    ),
    Rule("Any bits or choices", lambda own: own.task.domain.has_unordered, recipes.memetic_genetic),
    Rule(
        f"{_LEAST_FOR_GROUPS} or more reals, with no constraints or residuals, and the budget to find their groups",
        _suits_groups,
        recipes.cooperative,
    ),
    Rule("Constraints", lambda own: own.task.constrained, recipes.constrained),
    Rule("Only integers", lambda own: not own.task.domain.has_smooth, recipes.integers),
    Rule("Gradients", lambda own: own.task.gradients, recipes.basin_hopping),
    Rule("Anything else", lambda own: True, recipes.derivative_free),
)


def default(situation: Situation) -> Algorithm:
    """The algorithm that `minimize` runs when it is given none: the recipe of the first rule that holds.

    Example:
        >>> import memejax as mj
        >>> task = mj.Problem(None, mj.Bits(20)).task
        >>> print(mj.presets.default(mj.presets.Situation(task)))
        Memetic(evolver=GA())
    """
    return next(rule.recipe(situation) for rule in RULES if rule.holds(situation))
