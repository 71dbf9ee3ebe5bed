import copy
import functools
import logging
import types

import numpy as np
import optax
import pandas as pd

from memejax.storage.digest import digest


class Scale:
    def __init__(self, factor):
        self.factor, self.itself, self.log = factor, self, logging.getLogger("test")

    def apply(self, x):
        return self.factor * x


def test_unlike_things_differ_and_copies_agree():
    first, second = [1], [2]
    things = [
        *(1, 1.5, "1", None, np.ones(2), np.ones(2, np.float32), np.ones((2, 1)), {"a": 1}, {"b": 1}),
        *(functools.partial(pow, 2), functools.partial(pow, 3), functools.partial(max, 2)),
        *(Scale(1), Scale(2), Scale(1).apply, Scale(2).apply, types.SimpleNamespace(factor=1)),
        *(pd.Series([1.0], [0]), pd.Series([1.0], [1]), pd.DataFrame({"a": [1.0]}), pd.DataFrame({"b": [1.0]})),
        *((first, second, first), (first, second, second), optax.adam(0.1), optax.adam(0.01)),
    ]
    assert len(set(map(digest, things))) == len(things)
    assert [digest(copy.deepcopy(each)) for each in things] == [digest(each) for each in things]
    assert digest((first, first, optax.adam(0.1))) == digest((first, [1], optax.adam(0.1)))
