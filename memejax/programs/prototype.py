"""PIPE's probabilistic prototype tree."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core import random
from memejax.core.checks import require_range, require_size
from memejax.core.pytree import Struct, learned, static, take
from memejax.programs.grammar import CONSTANT, EMPTY, Grammar
from memejax.programs.growth import grow, random_constants
from memejax.programs.program import Program

MOST_PROBABILITIES = 2**24
# The bisection in `toward` finds the number of passes to this many bits.
_PASS_BITS = 24


def level_sizes(grammar: Grammar, rows: int = 1) -> list[int]:
    """The nodes on each level of the full tree, down to the deepest that a program can reach."""
    sizes = [grammar.outputs]
    each = rows * len(grammar.names)
    while len(sizes) <= min(grammar.max_depth, grammar.max_nodes - grammar.outputs):
        sizes.append(sizes[-1] * grammar.max_arity)
        if sum(sizes) * each > MOST_PROBABILITIES:
            raise ValueError(
                f"PIPE's prototype for max_depth={grammar.max_depth} and functions of {grammar.max_arity} arguments "
                f"would hold more than {MOST_PROBABILITIES:,} probabilities. Use a max_depth of at most "
                f"{len(sizes) - 2}, or mj.GA, which has no such limit"
            )
    return sizes


class Path(Struct):
    """A program and, for each of its nodes, the row of the prototype that it was or would be drawn from."""

    program: Program
    rows: Array

    @property
    def live(self) -> Array:
        return self.program.symbols != EMPTY

    @property
    def chosen(self) -> Array:
        return self.program.symbols[:, None] == np.arange(len(self.program.grammar.names))[None]


class Prototype(Struct):
    """A full tree that holds, at each node, a probability for each symbol and a constant.

    Nodes are numbered level by level, so argument j of node i is node `i * max_arity + outputs + j`. A node that
    PIPE has not grown yet, or has pruned, is at its first value.

    Attributes:
        probabilities: [nodes, rows, symbols]. There is one row, or with dependent probabilities one for each function
            that the parent may be. A root uses the first.
        constants: [nodes].
        first: The first probabilities of the inner nodes and of the last level, [2, symbols].

    Example:
        >>> import memejax as mj
        >>> import jax
        >>> space = mj.Programs(["x"], ["add", "mul"], max_depth=2, max_nodes=7)
        >>> prototype = mj.programs.Prototype.new(space, jax.random.key(0))
        >>> prototype.marginals(1).tolist()  # at the root: a constant, x, add and mul
        [[0.25, 0.25, 0.25, 0.25]]
    """

    probabilities: Array = learned("probabilities")
    constants: Array = learned("constants")
    first: Array
    grammar: Grammar = static()

    @classmethod
    def new(
        cls, space: Grammar, key: Array, leaf_share: float | Array | None = None, dependent: bool = False
    ) -> "Prototype":
        """A prototype in which leaves have `leaf_share` of each node's probability; if None, all symbols are equal."""
        require_range("leaf_share", leaf_share, 1e-3, 1 - 1e-3)
        rows = len(space.functions) if dependent else 1
        nodes = sum(level_sizes(space, rows))
        leaf = (space.arities == 0) & (np.arange(len(space.names)) >= space.first_drawn)
        inner = space.arities > 0
        share = leaf.sum() / (leaf | inner).sum() if leaf_share is None else leaf_share
        leaves = jnp.asarray(leaf / leaf.sum(), float)
        functions = jnp.asarray(inner / inner.sum(), float)
        blank = cls(
            probabilities=jnp.zeros((nodes, rows, len(leaf)), float),
            constants=random_constants(space, key, (nodes,)),
            first=jnp.stack([share * leaves + (1 - share) * functions, leaves]),
            grammar=space,
        )
        return blank._reset(np.ones(nodes, bool))

    def _first_of(self, nodes: Array | np.ndarray) -> Array:
        last_level = nodes >= len(self.constants) - level_sizes(self.grammar)[-1]
        return jnp.where(last_level[:, None], self.first[1:], self.first[:1])

    def _reset(self, nodes: Array | np.ndarray) -> "Prototype":
        first = self._first_of(np.arange(len(self.constants)))
        return self.replace(probabilities=jnp.where(nodes[:, None, None], first[:, None], self.probabilities))

    @property
    def _table(self) -> Array:
        return self.probabilities.reshape(-1, self.probabilities.shape[-1])

    def _grow(self, choose: Callable[[Array, Array, Array], Array], per_node: Array) -> tuple[Array, Array]:
        grammar = self.grammar
        nodes, rows, _ = self.probabilities.shape

        def descend(row: Array, symbol: Array, index: int) -> Array:
            node = jnp.minimum(row // rows * grammar.max_arity + grammar.outputs + index, nodes - 1)
            return node if rows == 1 else node * rows + jnp.maximum(symbol - grammar.first_function, 0)

        root_rows = rows * jnp.arange(grammar.outputs, dtype=jnp.int32)[:, None]
        roots = jnp.broadcast_to(root_rows, (grammar.outputs, per_node.shape[1]))
        return grow(grammar, roots, choose, descend, per_node)

    def sample(self, key: Array, count: int, constant_threshold: float | Array = 0.3) -> Program:
        """`count` programs, each node drawn from its probabilities among the symbols that `max_nodes` leaves room for.

        A constant is the node's own where the probability of a constant is above the threshold, and else a fresh one.
        """
        require_size("count", count)
        grammar = self.grammar
        table = self._table
        symbol_key, constant_key = random.split(key)
        # Few draws from a large prototype sum only the rows that they visit.
        sums = _running_sums(table) if len(table) <= count * grammar.max_nodes else None

        def choose(rows: Array, fitting: Array, share: Array) -> Array:
            own = _running_sums(take(table, rows)) if sums is None else sums
            index = np.arange(count) if sums is None else rows

            def edge(symbol: Array) -> Array:
                return take(own.ravel(), index * table.shape[1] + symbol)

            # A roulette wheel over the symbols that fit, read by bisection.
            spin = share * edge(fitting - 1)
            symbol = jnp.zeros_like(fitting)
            for bit in reversed(range((table.shape[1] - 1).bit_length())):
                beyond = jnp.minimum(symbol + 2**bit, fitting - 1)
                symbol = jnp.where(edge(jnp.maximum(beyond - 1, 0)) <= spin, beyond, symbol)
            return symbol

        symbols, rows = self._grow(choose, random.uniform(symbol_key, (grammar.max_nodes, count)))
        # With no random constants, one can only have been learned from a program that came from outside.
        offers = (self.probabilities[..., CONSTANT] > constant_threshold) | (grammar.constants is None)
        stored = jnp.where(offers, self.constants[:, None], jnp.inf)
        stored = take(stored.ravel(), rows)
        constants = jnp.where(stored < jnp.inf, stored, random_constants(grammar, constant_key, symbols.shape))
        return Program(symbols, jnp.where(symbols == CONSTANT, constants, 0), grammar)

    def marginals(self, levels: int) -> Array:
        """Each symbol's probability at the nodes of the first levels, given that the node is used."""
        grammar = self.grammar
        sizes = level_sizes(self.grammar)[:levels]
        if self.probabilities.shape[1] == 1:
            return self.probabilities[: sum(sizes), 0]
        found = [self.probabilities[: grammar.outputs, 0]]
        for level, size in enumerate(sizes[1:], 1):
            weights = (found[-1][:, None, grammar.first_function :] * self._takes[None]).reshape(size, -1, 1)
            mixed = (weights * self.probabilities[sum(sizes[:level]) :][:size]).sum(axis=1)
            found.append(mixed / jnp.maximum(weights.sum(axis=1), jnp.finfo(mixed.dtype).tiny))
        return jnp.concatenate(found)

    @property
    def _takes(self) -> np.ndarray:
        """For each argument and function, whether the function has it."""
        return self.grammar.arities[None, self.grammar.first_function :] > np.arange(self.grammar.max_arity)[:, None]

    def path(self, program: Program) -> Path:
        """Where one program's nodes lie in the prototype."""
        _, rows = self._grow(lambda rows, fitting, symbol: symbol, program.symbols[:, None])
        return Path(program, rows[0])

    def _odds(self, path: Path) -> tuple[Array, Array]:
        """At each node, the probability of the program's symbol and of any other. Each is exact when it is small."""
        own = take(self._table, path.rows)
        chosen = path.chosen
        hit = jnp.where(chosen, own, 0).sum(axis=1)
        miss = jnp.where(chosen, 0, own).sum(axis=1)
        return jnp.where(path.live, hit, 1), jnp.where(path.live, miss, 0)

    def log_probability(self, programs: Program) -> Array:
        """The logarithm of P(program), the product of its nodes' probabilities."""
        if programs.shape:
            return jax.vmap(self.log_probability)(programs)
        return _log_product(*self._odds(self.path(programs)))

    def _with_rows(self, path: Path, rows: Array) -> "Prototype":
        table = self._table.at[jnp.where(path.live, path.rows, len(self._table))].set(rows, mode="drop")
        return self.replace(probabilities=table.reshape(self.probabilities.shape))

    def toward(self, path: Path, gain: float | Array, step: float | Array) -> "Prototype":
        """Raise P(program) to `P + (1 - P) * gain`, and store the program's constants.

        PIPE repeats `p += step * (1 - p)` at each node until the target is reached. m such passes leave
        `(1 - step)^m` of every other probability, so the least m is found by bisection.
        """
        hit, miss = self._odds(path)
        now = _log_product(hit, miss)
        # The same logarithm in two forms, of which one is accurate near P = 1 and the other near P = 0.
        near_one = jnp.log1p(jnp.expm1(now) * (1 - gain))
        near_zero = jnp.logaddexp(now + jnp.log1p(-gain), jnp.log(gain))
        target = jnp.where(now > -1, near_one, near_zero)

        def after(passes: Array) -> tuple[Array, Array]:
            exponent = passes.astype(float) * jnp.log1p(-step)
            return hit - miss * jnp.expm1(exponent), jnp.exp(exponent)

        def halve(bit: Array, too_few: Array) -> Array:
            passes = too_few + (1 << (_PASS_BITS - 1 - bit)).astype(jnp.int32)
            raised, kept = after(passes)
            return jnp.where(_log_product(raised, miss * kept) < target, passes, too_few)

        too_few = lax.fori_loop(0, _PASS_BITS, halve, jnp.int32(0))
        raised, kept = after(jnp.where(now < target, too_few + 1, 0))
        rows = jnp.where(path.chosen, raised[:, None], kept * take(self._table, path.rows))
        is_constant = path.program.symbols == CONSTANT
        nodes = jnp.where(is_constant, path.rows // self.probabilities.shape[1], len(self.constants))
        constants = self.constants.at[nodes].set(path.program.constants, mode="drop")
        return self._with_rows(path, rows / rows.sum(axis=1, keepdims=True)).replace(constants=constants)

    def mutated(self, path: Path, key: Array, rate: float | Array, size: float | Array) -> "Prototype":
        """At the program's nodes, each probability gains `size * (1 - p)` with a chance `rate / (z sqrt(nodes))`."""
        rows = take(self._table, path.rows)
        possible = self._first_of(path.rows // self.probabilities.shape[1]) > 0
        chance = rate / ((rows.shape[1] - self.grammar.first_drawn) * jnp.sqrt(path.program.size.astype(float)))
        rows += jnp.where(possible & (random.uniform(key, rows.shape) < chance), size * (1 - rows), 0)
        return self._with_rows(path, rows / rows.sum(axis=1, keepdims=True))

    def is_sure(self, path: Path, threshold: float | Array) -> Array:
        """Whether any of the program's symbols is likelier than the threshold, so that there may be work to prune."""
        return (path.live & (self._odds(path)[0] > threshold)).any()

    def pruned(self, threshold: float | Array) -> "Prototype":
        """Reset the subtrees that no program would use, if each symbol above the threshold were certain."""
        grammar = self.grammar
        rows = self.probabilities.shape[1]
        sure = self.probabilities > threshold
        possible = (sure | ~sure.any(axis=2, keepdims=True))[..., grammar.first_function :]
        reached = [jnp.tile(np.arange(rows) == 0, (grammar.outputs, 1))]
        start = 0
        for size in level_sizes(grammar)[:-1]:
            parents = (reached[-1][..., None] & possible[start : start + size]).any(axis=1)
            below = (parents[:, None] & self._takes[None]).reshape(size * grammar.max_arity, -1)
            reached.append(below if rows > 1 else below.any(axis=1, keepdims=True))
            start += size
        return self._reset(~jnp.concatenate(reached).any(axis=1))


def _running_sums(rows: Array) -> Array:
    return lax.optimization_barrier(jnp.cumsum(rows, axis=1))


def _log_product(hit: Array, miss: Array) -> Array:
    return jnp.where(miss < 0.5, jnp.log1p(-miss), jnp.log(hit)).sum()
