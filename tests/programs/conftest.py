"""An oracle for programs: nested tuples, evaluated recursively by NumPy."""

import numpy as np
import pytest


def _test(holds):
    return lambda *x: np.where(np.isnan(x[0]) | np.isnan(x[-1]), np.nan, holds(*x))


NUMPY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power, "neg": np.negative},
    **{"inv": np.reciprocal, "cube": lambda a: a**3, "min": np.minimum, "max": np.maximum},
    **{name: getattr(np, name) for name in ("square", "sqrt", "cbrt", "exp", "log", "abs")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh")},
    **{"lt": _test(np.less), "le": _test(np.less_equal), "gt": _test(np.greater), "ge": _test(np.greater_equal)},
    **{"eq": _test(np.equal), "not": _test(lambda a: ~(a > 0)), "xor": _test(lambda a, b: (a > 0) ^ (b > 0))},
    **{"and": _test(lambda a, b: np.minimum(a, b) > 0), "or": _test(lambda a, b: np.maximum(a, b) > 0)},
    **{"nand": _test(lambda a, b: np.minimum(a, b) <= 0), "nor": _test(lambda a, b: np.maximum(a, b) <= 0)},
    "if": lambda c, a, b: np.where(np.isnan(c), np.nan, np.where(c > 0, a, b)),
    "pdiv": lambda a, b: np.where(b == 0, 1, a / b),
    "rlog": lambda a: np.where(a == 0, 0, np.log(abs(a))),
    "psqrt": lambda a: np.sqrt(abs(a)),
    "seven": lambda: np.float64(7),
    "median4": lambda *x: np.median(np.broadcast_arrays(*x), axis=0),
}


class Oracle:
    @staticmethod
    def trees(program):
        """A tuple (name, *arguments) for each function, a float for a constant, and an int for a variable."""
        space = program.grammar
        nodes = iter(zip(np.asarray(program.symbols).tolist(), np.asarray(program.constants).tolist(), strict=True))

        def read():
            symbol, constant = next(nodes)
            assert symbol >= 0, "the program ends inside a function"
            if symbol <= len(space.variables):
                return symbol - 1 if symbol else constant
            function = space.functions[symbol - len(space.variables) - 1]
            return (function.name, *(read() for _ in range(function.arity)))

        trees = [read() for _ in range(space.outputs)]
        assert all(symbol == -1 for symbol, _ in nodes), "nodes follow the last output"
        assert max(map(Oracle.depth, trees)) <= space.max_depth
        return trees

    @staticmethod
    def depth(tree):
        return max((1 + Oracle.depth(each) for each in tree[1:]), default=0) if isinstance(tree, tuple) else 0

    @staticmethod
    def subtrees(tree):
        return (
            [tree, *(inner for each in tree[1:] for inner in Oracle.subtrees(each))]
            if isinstance(tree, tuple)
            else [tree]
        )

    @staticmethod
    def value(tree, X, jitter=lambda: 1.0):
        if not isinstance(tree, tuple):
            return X[:, tree] if isinstance(tree, int) else np.full(len(X), tree, X.dtype)
        with np.errstate(all="ignore"):
            result = NUMPY[tree[0]](*(Oracle.value(each, X, jitter) for each in tree[1:]))
            return np.broadcast_to(result * jitter(), len(X)).astype(X.dtype)

    @staticmethod
    def values(programs, X, jitter=lambda: 1.0):
        """[programs, rows, outputs]."""
        return np.array([[Oracle.value(tree, X, jitter) for tree in Oracle.trees(each)] for each in programs]).mT


@pytest.fixture
def oracle():
    return Oracle
