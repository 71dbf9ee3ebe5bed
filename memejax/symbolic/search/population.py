"""The formulas that are worth building on, under one view of the data: the few best at each complexity."""

import math
import random

import numpy as np

from memejax.symbolic.fitting.data import View
from memejax.symbolic.fitting.fitter import Fit

_PLACES = 3
_VISIT_COST = 1.5
MAX_COMPLEXITY = 256


class Population:
    """Losses are sums over the view's rows. Any under `floor` is rounding, and counts as that.

    Attributes:
        least: The least loss at each complexity or under it.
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
        return int((self.best_losses > self.floor).sum())

    @property
    def margin(self) -> float:
        """The least gain that is more than chance."""
        return 10 / max(self.rows, 50)

    def all_fits(self) -> list[Fit]:
        return [own for cell in self._cells.values() for own in cell]

    def hold(self, members: list[Fit]) -> None:
        """Take the place of the population whose `all_fits` these are."""
        self._cells = {}
        self.best_losses = np.full(MAX_COMPLEXITY, math.inf)
        for member in members:
            self._cells.setdefault(member.complexity, []).append(member)
            self._lower(member)

    def _lower(self, member: Fit) -> None:
        np.minimum(self.best_losses[member.complexity :], self.loss(member), out=self.best_losses[member.complexity :])

    def members(self) -> list[Fit]:
        return [
            own
            for complexity, cell in self._cells.items()
            for own in cell
            if self.loss(own) <= self.slack * self.best_losses[complexity]
        ]

    def front(self) -> list[Fit]:
        """Those that beat all cheaper ones, cheapest first."""
        return [
            cell[0]
            for complexity, cell in sorted(self._cells.items())
            if cell and self.loss(cell[0]) < self.best_losses[complexity - 1]
        ]

    def accepts(self, member: Fit) -> bool:
        loss = self.loss(member)
        if (
            member.complexity > (MAX_COMPLEXITY - 1 if loss == self.floor else self.max_complexity)
            or loss > self.slack * self.best_losses[member.complexity]
        ):
            return False
        cell = self._cells.get(member.complexity, [])
        # The same loss means the same function, written in another way.
        twins = [own for own in cell if own.shape == member.shape or abs(self.loss(own) - loss) < 1e-5 * loss]
        if twins:
            return loss < 0.999 * self.loss(twins[0]) or (
                loss == self.floor and len(cell) < _PLACES and all(own.shape != member.shape for own in cell)
            )
        return len(cell) < _PLACES or loss < self.loss(cell[-1])

    def admit(self, member: Fit) -> None:
        cell = self._cells.get(member.complexity, [])
        member.visits = max((own.visits for own in cell if own.shape == member.shape), default=0)
        self._cells[member.complexity] = sorted(
            [*(own for own in cell if own.shape != member.shape), member], key=self.loss
        )[:_PLACES]
        self._lower(member)

    def parent(self, rng: random.Random, prices: tuple[float, float]) -> Fit:
        """The best at a random price of complexity in the logarithm of the loss. Each visit adds to a member's complexity.

        `prices` are multiples of what complexity has bought along the front so far.
        """
        front = self.front()
        usual = math.log(self.loss(front[0]) / self.loss(front[-1]) + 0.01) / (front[-1].complexity + 1)
        price = usual * prices[0] * (prices[1] / prices[0]) ** rng.random()
        chosen = min(
            self.members(),
            key=lambda own: math.log(self.loss(own)) + price * (own.complexity + _VISIT_COST * own.visits),
        )
        chosen.visits += 1
        return chosen
