"""The formulas that are worth building on, under one view of the data: the few best at each complexity."""

import math
import random

import numpy as np

from memejax.symbolic.fitting.data import View
from memejax.symbolic.fitting.fitter import Fit

MAX_COMPLEXITY = 256
# How many formulas are kept at each complexity.
_CELL_SIZE = 3
# The complexity that a member is charged for each time that it has been a parent.
_VISIT_PENALTY = 1.5
# Losses that differ by less than this share are taken for those of one function, written in two ways.
_SAME_LOSS = 1e-5
# A formula replaces its twin only if its loss is under this share of the twin's.
_TWIN_RATIO = 0.999


class Population:
    """Losses are sums over the view's rows. Any under `floor` is rounding, and counts as that.

    Attributes:
        best_losses: The least loss at each complexity or under it.
        slack: How many times that a member's loss may be.
        max_complexity: Above this only exact formulas are kept.
    """

    def __init__(self, view: View, rows: int, floor: float, slack: float, max_complexity: int) -> None:
        self.view = view
        self.rows = rows
        self.floor = floor
        self.slack = slack
        self.max_complexity = max_complexity
        self.best_losses = np.full(MAX_COMPLEXITY, math.inf)
        self._cells: dict[int, list[Fit]] = {}

    def loss(self, member: Fit) -> float:
        return max(member.loss, self.floor)

    @property
    def is_exact(self) -> bool:
        return bool(self.best_losses[-1] <= self.floor)

    @property
    def exact_complexity(self) -> int:
        """That of the simplest exact formula."""
        return int((self.best_losses > self.floor).sum())

    @property
    def margin(self) -> float:
        """The least gain that is more than chance."""
        return 10 / max(self.rows, 50)

    def all_fits(self) -> list[Fit]:
        return [fit for cell in self._cells.values() for fit in cell]

    def restore(self, members: list[Fit]) -> None:
        """Take the place of the population whose `all_fits` these are."""
        self._cells = {}
        self.best_losses = np.full(MAX_COMPLEXITY, math.inf)
        for member in members:
            self._cells.setdefault(member.complexity, []).append(member)
            self._update_best_losses(member)

    def _update_best_losses(self, member: Fit) -> None:
        affected = self.best_losses[member.complexity :]
        np.minimum(affected, self.loss(member), out=affected)

    def members(self) -> list[Fit]:
        """Those that are still within the slack of the best."""
        return [fit for fit in self.all_fits() if self.loss(fit) <= self.slack * self.best_losses[fit.complexity]]

    def front(self) -> list[Fit]:
        """Those that beat all simpler ones, simplest first."""
        return [
            cell[0]
            for complexity, cell in sorted(self._cells.items())
            if cell and self.loss(cell[0]) < self.best_losses[complexity - 1]
        ]

    def accepts(self, member: Fit) -> bool:
        """Whether it would earn a place."""
        loss = self.loss(member)
        is_exact = loss == self.floor
        limit = MAX_COMPLEXITY - 1 if is_exact else self.max_complexity
        if member.complexity > limit or loss > self.slack * self.best_losses[member.complexity]:
            return False
        cell = self._cells.get(member.complexity, [])
        has_room = len(cell) < _CELL_SIZE
        twins = [fit for fit in cell if fit.shape == member.shape or abs(self.loss(fit) - loss) < _SAME_LOSS * loss]
        if not twins:
            return has_room or loss < self.loss(cell[-1])
        # Another form of an exact formula is kept too, since it may lead to a shorter one.
        is_new_form = all(fit.shape != member.shape for fit in cell)
        return loss < _TWIN_RATIO * self.loss(twins[0]) or (is_exact and has_room and is_new_form)

    def admit(self, member: Fit) -> None:
        """It replaces any member of the same shape, and inherits its visits."""
        cell = self._cells.get(member.complexity, [])
        member.visits = max((fit.visits for fit in cell if fit.shape == member.shape), default=0)
        others = [fit for fit in cell if fit.shape != member.shape]
        self._cells[member.complexity] = sorted([*others, member], key=self.loss)[:_CELL_SIZE]
        self._update_best_losses(member)

    def select_parent(self, rng: random.Random, parsimony: tuple[float, float]) -> Fit:
        """The member with the least sum of its log loss and a random multiple of its complexity.

        Args:
            parsimony: The range of that multiple, in units of what complexity has gained along the front so far.
        """
        front = self.front()
        usual_gain = math.log(self.loss(front[0]) / self.loss(front[-1]) + 0.01) / (front[-1].complexity + 1)
        low, high = parsimony
        pressure = usual_gain * low * (high / low) ** rng.random()

        def penalised_loss(fit: Fit) -> float:
            return math.log(self.loss(fit)) + pressure * (fit.complexity + _VISIT_PENALTY * fit.visits)

        chosen = min(self.members(), key=penalised_loss)
        chosen.visits += 1
        return chosen
