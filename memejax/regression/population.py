"""The formulas that are worth building on, under one view of the data: the few best at each cost."""

import math
import random

import numpy as np

from memejax.regression.data import View
from memejax.regression.fitter import Fit

_PLACES, _VISIT_COST = 3, 1.5
MOST_COST = 256


class Population:
    """Losses are sums over the view's rows. Any under `floor` is rounding, and counts as that.

    Attributes:
        least: The least loss at each cost or under it.
        slack: How many times that a member's loss may be.
        most_cost: Above this only exact formulas are kept.
    """

    def __init__(self, view: View, rows: int, floor: float, slack: float, most_cost: int) -> None:
        self.view, self.rows, self.floor, self.slack = view, rows, floor, slack
        self.most_cost = most_cost
        self.least = np.full(MOST_COST, math.inf)
        self._cells: dict[int, list[Fit]] = {}

    def loss(self, member: Fit) -> float:
        return max(member.loss, self.floor)

    @property
    def is_exact(self) -> bool:
        return bool(self.least[-1] <= self.floor)

    @property
    def exact_cost(self) -> int:
        return int((self.least > self.floor).sum())

    @property
    def margin(self) -> float:
        """The least gain that is more than chance."""
        return 10 / max(self.rows, 50)

    def everyone(self) -> list[Fit]:
        return [own for cell in self._cells.values() for own in cell]

    def hold(self, members: list[Fit]) -> None:
        """Take the place of the population whose `everyone` these are."""
        self._cells, self.least = {}, np.full(MOST_COST, math.inf)
        for member in members:
            self._cells.setdefault(member.cost, []).append(member)
            self._lower(member)

    def _lower(self, member: Fit) -> None:
        np.minimum(self.least[member.cost :], self.loss(member), out=self.least[member.cost :])

    def members(self) -> list[Fit]:
        return [
            own for cost, cell in self._cells.items() for own in cell if self.loss(own) <= self.slack * self.least[cost]
        ]

    def front(self) -> list[Fit]:
        """Those that beat all cheaper ones, cheapest first."""
        return [
            cell[0] for cost, cell in sorted(self._cells.items()) if cell and self.loss(cell[0]) < self.least[cost - 1]
        ]

    def welcomes(self, member: Fit) -> bool:
        loss = self.loss(member)
        if (
            member.cost > (MOST_COST - 1 if loss == self.floor else self.most_cost)
            or loss > self.slack * self.least[member.cost]
        ):
            return False
        cell = self._cells.get(member.cost, [])
        # The same loss means the same function, written in another way.
        twins = [own for own in cell if own.shape == member.shape or abs(self.loss(own) - loss) < 1e-5 * loss]
        if twins:
            return loss < 0.999 * self.loss(twins[0]) or (
                loss == self.floor and len(cell) < _PLACES and all(own.shape != member.shape for own in cell)
            )
        return len(cell) < _PLACES or loss < self.loss(cell[-1])

    def admit(self, member: Fit) -> None:
        cell = self._cells.get(member.cost, [])
        member.visits = max((own.visits for own in cell if own.shape == member.shape), default=0)
        self._cells[member.cost] = sorted([*(own for own in cell if own.shape != member.shape), member], key=self.loss)[
            :_PLACES
        ]
        self._lower(member)

    def parent(self, dice: random.Random, prices: tuple[float, float]) -> Fit:
        """The best at a random price of cost in the logarithm of the loss. Each visit adds to a member's cost.

        `prices` are multiples of what cost has bought along the front so far.
        """
        front = self.front()
        usual = math.log(self.loss(front[0]) / self.loss(front[-1]) + 0.01) / (front[-1].cost + 1)
        price = usual * prices[0] * (prices[1] / prices[0]) ** dice.random()
        chosen = min(
            self.members(), key=lambda own: math.log(self.loss(own)) + price * (own.cost + _VISIT_COST * own.visits)
        )
        chosen.visits += 1
        return chosen
