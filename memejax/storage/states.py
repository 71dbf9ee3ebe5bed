"""States on disk. The raw leaves are a cache for an exact resume, and the export serves when they no longer fit."""

from typing import Any

import jax
import numpy as np

from memejax.core.archive import Best
from memejax.core.count import Count
from memejax.core.driver import Cursor, State
from memejax.core.export import Learned, export_of, filled_from
from memejax.core.ledger import Ledger
from memejax.core.mesh import to_host
from memejax.core.problem import Problem
from memejax.spaces.space import Values
from memejax.storage.codec import decode, encode
from memejax.storage.files import CheckpointError
from memejax.storage.migrations import Stored

type Leaves = dict[str, Values]


def is_state(node: object) -> bool:
    return isinstance(node, State)


def named_leaves(tree: object) -> Leaves:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _kind(leaves: Leaves, name: str) -> str:
    if name not in leaves:
        return "nothing"
    return f"{getattr(leaves[name], 'dtype', 'a value')}{list(np.shape(leaves[name]))}"


def mismatch(like: object, leaves: Leaves) -> str | None:
    """How the leaves that `named_leaves` gave of one tree differ from those of another, in name, shape or dtype."""
    wanted = named_leaves(like)
    for name in [*wanted, *leaves]:
        if _kind(leaves, name) != _kind(wanted, name):
            return f"the checkpoint holds {_kind(leaves, name)} at {name}, where {_kind(wanted, name)} is expected"
    return None


def filled[Tree](like: Tree, leaves: Leaves) -> Tree:
    """A tree with the structure of `like`, and the leaves of the same names."""
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[name] for name in named_leaves(like)])


def stored_export(problem: Problem, state: State) -> Stored:
    """What lasts of the state of a run: its books, and what it has learned in the user's units."""
    return {"export": export_of(jax.tree.map(to_host, state), problem.units), "in_coordinates": False}


def from_stored_export(problem: Problem, fresh: State, stored: Stored) -> State:
    try:
        return filled_from(stored["export"], fresh, None if stored["in_coordinates"] else problem.units)
    except ValueError as error:
        raise CheckpointError(f"the checkpoint does not fit this search: {error}") from None


def described_states(tree: object) -> list[Stored]:
    """For each `State` in a tree: where it is, which leaf has which public name, and what is not a leaf."""
    found = []
    for keys, state in jax.tree.leaves_with_path(tree, is_leaf=is_state):
        if is_state(state):
            path = jax.tree_util.keystr(keys)
            paths = jax.tree.unflatten(jax.tree.structure(state), [path + name for name in named_leaves(state)])
            aux = jax.tree.map(lambda leaf: 0, state.best.aux)
            found.append(
                {"path": path, "names": export_of(paths), "layout": encode(state.best.layout), "aux": encode(aux)}
            )
    return found


def export_in(described: Stored, leaves: Leaves) -> dict[str, Any]:
    return {public: leaves[path] for public, path in described["names"].items()}


def state_without_class(described: Stored, leaves: Leaves) -> State:
    """A state from its export alone. Its search is set up again at its next step, which knows the algorithm."""
    export = export_in(described, leaves)

    def count(name: str) -> Count:
        return Count(export[f"{name}.high"], export[f"{name}.low"])

    def aux_leaf(keys: tuple[object, ...], _: object) -> Values:
        return export[jax.tree_util.keystr(("best", "aux", *keys), simple=True, separator=".")]

    best = Best(
        value=export["best.value"],
        violation=export.get("best.violation"),
        aux=jax.tree.map_with_path(aux_leaf, decode(described["aux"])),
        values=export["best.values"],
        layout=decode(described["layout"]),
    )
    ledger = Ledger(
        archive=best,
        evaluations=count("evaluations"),
        gradients=count("gradients"),
        budget=count("budget"),
        target=export["target"],
        done=export["done"],
    )
    search = Learned(
        {name.removeprefix("search."): leaf for name, leaf in export.items() if name.startswith("search.")}
    )
    return State(
        search=search, ledger=ledger, generation=export["generation"], seed=export["seed"], cursor=Cursor.start()
    )
