"""`Programs`: the space of formulas."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from memejax.core import random
from memejax.core.checks import is_traced, require_size
from memejax.core.missing import unmasked
from memejax.core.pytree import select
from memejax.programs import interpreter, trees
from memejax.programs.grammar import EMPTY, Grammar
from memejax.programs.growth import random_programs
from memejax.programs.parser import read
from memejax.programs.primitives import BUILT_IN, PROTECTED, Primitive
from memejax.programs.program import Program
from memejax.programs.symbolic import to_sympy
from memejax.programs.text import write
from memejax.spaces.domain import Domain
from memejax.spaces.space import Space, Values

MOST_NODES = 1024
# How deep a random first program is at most, and a mutation's new subtree.
_FIRST_DEPTH = 6
_MUTATION_DEPTH = 3


@jax.tree_util.register_static
class Programs(Grammar, Space[Program]):
    """Expression trees over some variables and functions. A point is a `Program`.

    Args:
        variables: Their names, or a count n for x0 to x(n-1).
        functions: Names from `mj.programs.BUILT_IN`, and any `mj.Primitive` of your own.
        max_depth: A lone leaf has depth 0.
        max_nodes: The most nodes in a program, over all its outputs.
        outputs: A program has a tree for each.
        constants: The range that random constants are drawn from, or None for no random constants.
        protected: Use "pdiv", "rlog" and "psqrt", which are defined everywhere, for "div", "log" and "sqrt".

    Example:
        >>> import memejax as mj
        >>> space = mj.Programs(["t"], ["add", "mul"])
        >>> space.evaluate(space.parse("t * t + 1"), [[2.0], [3.0]]).tolist()
        [5.0, 10.0]
    """

    # A program is differentiable in its constants.
    differentiable = True

    def __init__(
        self,
        variables: int | Sequence[str] = 1,
        functions: Sequence[str | Primitive] = ("add", "sub", "mul", "div", "sin", "cos", "exp", "log"),
        max_depth: int = 6,
        max_nodes: int = 32,
        outputs: int = 1,
        constants: tuple[float, float] | None = (-2.0, 2.0),
        protected: bool = False,
    ) -> None:
        require_size("max_depth", max_depth, 0)
        require_size("outputs", outputs)
        require_size("max_nodes", max_nodes, outputs)
        if max_nodes > MOST_NODES:
            raise ValueError(f"max_nodes can be at most {MOST_NODES}, not {max_nodes}")
        if constants is not None:
            if np.shape(constants) != (2,) or not -math.inf < constants[0] <= constants[1] < math.inf:
                raise ValueError(f"constants must be None or a finite range (low, high), not {constants!r}")
            constants = float(constants[0]), float(constants[1])
        super().__init__(
            variables=_variable_names(variables),
            functions=_primitives(functions, protected),
            max_depth=int(max_depth),
            max_nodes=int(max_nodes),
            outputs=int(outputs),
            constants=constants,
        )

    def parse(self, formulas: str | Sequence[str]) -> Program:
        """One program from a formula, or a batch from a list of them."""
        texts = [formulas] if isinstance(formulas, str) else list(formulas)
        symbols = np.full((len(texts), self.max_nodes), EMPTY, np.int32)
        constants = np.zeros(symbols.shape, jnp.result_type(float))
        for row, text in enumerate(texts):
            own, numbers = zip(*read(self, text), strict=True)
            if max(map(abs, numbers)) > float(np.finfo(constants.dtype).max):
                raise ValueError(f"{text!r:.80} holds a number that is too large for {constants.dtype}")
            symbols[row, : len(own)] = own
            constants[row, : len(own)] = numbers
        batch = Program(symbols, constants, self)
        return jax.device_put(batch[0] if isinstance(formulas, str) else batch)

    def format(self, programs: Program) -> Any:
        """The formula of one program, or a list for a batch. They parse back to the same programs."""
        return self._own(programs).each(write)

    def sympy(self, programs: Program) -> Any:
        """The SymPy expression of one program, or a list for a batch."""
        return self._own(programs).each(to_sympy)

    def sample(self, key: Array, count: int) -> Program:
        """`count` random programs of many shapes and sizes."""
        require_size("count", count)
        return random_programs(self, key, count, min(self.max_depth, _FIRST_DEPTH))

    def mutate(self, key: Array, point: Program) -> Program:
        """Subtree mutation of one program."""
        return self.unravel(self.vary(key, point.values[None], None, 0.0, 1.0)[0])

    def cross(self, key: Array, point: Program, mate: Program) -> Program:
        """Subtree crossover of two programs."""
        return trees.crossover(key, point, mate)

    def evaluate(self, programs: Program, X: ArrayLike | Sequence[object]) -> Array:
        """The values of programs on the rows of `X`, which has a column for each variable.

        The result is [programs, rows], without the first axis for one program, and without the second if `X` is one
        row. Several outputs add a last axis. It works under `jit`, `vmap` and first derivatives.
        """
        X = unmasked(X)
        if not isinstance(X, jax.Array):
            X = jnp.asarray(X if isinstance(X, list | tuple) else np.asarray(X))
        if X.ndim == 0 or X.shape[-1] != len(self.variables) or jnp.iscomplexobj(X):
            raise ValueError(
                f"X must hold real numbers, in a column for each of the {len(self.variables)} variables, "
                f"but it is {X.dtype} of shape {X.shape}"
            )
        placed = [each for each in jax.tree.leaves((self._own(programs), X)) if not is_traced(each)]
        pinned = any(isinstance(each, jax.Array) and each.committed and len(each.devices()) == 1 for each in placed)
        functions = tuple(each.traced(jnp.result_type(programs.constants, X)) for each in self.functions)
        grammar = Grammar(
            variables=self.variables,
            functions=functions,
            max_depth=self.max_depth,
            max_nodes=self.max_nodes,
            outputs=self.outputs,
            constants=self.constants,
        )
        return _evaluate(programs.replace(grammar=grammar), X, pinned)

    def _own(self, programs: Program) -> Program:
        if not isinstance(programs, Program):
            raise TypeError(f"expected programs, such as `parse` gives, not {programs!r:.80}")
        if programs.grammar != self:
            raise ValueError("these programs belong to another space; convert them with `format` and `parse`")
        return programs

    @property
    def width(self) -> int:
        return 2 * self.max_nodes

    def unravel(self, values: Values) -> Program:
        return Program.from_values(self, values)

    def ravel(self, point: Program | str) -> Values:
        return (self.parse(point) if isinstance(point, str) else self._own(point)).values

    @property
    def cheapest(self) -> Values:
        symbols = np.where(np.arange(self.max_nodes) < self.outputs, self.first_function - 1, EMPTY)
        return Program(symbols, np.zeros(self.max_nodes, np.float32), self).values

    def draw(self, key: Array, count: int) -> Array:
        return self.sample(key, count).values

    def vary(
        self, key: Array, parents: Array, mates: Array | None, crossover_rate: ArrayLike, mutation_rate: ArrayLike
    ) -> Array:
        """Subtree mutation, which is crossover with a random program; or else subtree crossover, or else a copy."""
        count = len(parents)
        donor_key, chance_key, cut_key = random.split(key, 3)
        programs = self.unravel(parents)
        chances = random.uniform(chance_key, (2, count))
        donors = random_programs(self, donor_key, count, min(self.max_depth, _MUTATION_DEPTH))
        changes = chances[0] < mutation_rate
        if mates is not None:
            donors = select(changes, donors, self.unravel(mates))
            changes = changes | (chances[1] < crossover_rate)
        children = jax.vmap(trees.crossover)(random.split(cut_key, count), programs, donors)
        return select(changes, children, programs).values

    def complexity(self, values: Values) -> Array:
        return self.unravel(values).size


def program_parts(domain: Domain) -> list[tuple[int, Programs]]:
    """Each `Programs` in a domain, and the coordinate at which it starts."""
    return [(start, space) for start, space in domain.structures if isinstance(space, Programs)]


def is_one_program(domain: Domain) -> bool:
    """Whether PIPE can search it."""
    return any(space.width == domain.size for _, space in program_parts(domain))


@jax.jit(static_argnums=2)
def _evaluate(programs: Program, X: Array, pinned: bool) -> Array:
    grammar = programs.grammar
    dtype = jnp.result_type(programs.constants, X)
    shape = (*programs.shape, *X.shape[:-1], *([grammar.outputs] if grammar.outputs > 1 else []))
    if 0 in shape:
        return jnp.zeros(shape, dtype)
    symbols = programs.symbols.reshape(-1, grammar.max_nodes)
    constants = programs.constants.reshape(-1, grammar.max_nodes)
    inputs = X.reshape(-1, X.shape[-1]).T[None].astype(dtype)
    return interpreter.evaluate(grammar, symbols, constants.astype(dtype), inputs, pinned).mT.reshape(shape)


def _variable_names(variables: int | Sequence[str]) -> tuple[str, ...]:
    if isinstance(variables, str | set):
        raise TypeError(f"variables must be a list of names or a count, not {variables!r}")
    if isinstance(variables, int | np.integer):
        names = tuple(f"x{index}" for index in range(variables))
    else:
        names = tuple(variables)
    require_size("the number of variables", len(names))
    for name in names:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a variable's name must be a string that is not empty, not {name!r}")
    _require_distinct("variable", names)
    return tuple(map(str, names))


def _primitives(functions: Sequence[str | Primitive], protected: bool) -> tuple[Primitive, ...]:
    if isinstance(functions, str | set):
        raise TypeError(f"functions must be a list, not {functions!r}")
    found = []
    for each in functions:
        if isinstance(each, Primitive):
            each.check()
            found.append(each)
        elif isinstance(each, str) and each in BUILT_IN:
            found.append(BUILT_IN[PROTECTED.get(each, each) if protected else each])
        else:
            raise ValueError(f"{each!r} is not an mj.Primitive, or a built-in function: {', '.join(BUILT_IN)}")
    _require_distinct("function", [each.name for each in found])
    if not any(each.arity for each in found):
        raise ValueError("functions must hold at least one that takes an argument")
    return tuple(sorted(found, key=lambda each: each.arity))


def _require_distinct(kind: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {kind} {name!r} is listed {count} times")
