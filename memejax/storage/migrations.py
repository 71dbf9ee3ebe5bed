"""Brings what an earlier release stored up to the present format, one format at a time.

A migration reads only the stored data and the tables in this file. It never looks at today's classes, which may change.
"""

import ast
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

type Stored = dict[str, Any]

# Format 1 named each leaf by its path of fields. These fields have another public name, or none of their own.
_PUBLIC_NAMES_OF_1 = {
    "batch": "",
    "champion": "best",
    "chart": "whitening",
    "gaussian": "",
    "ledger": "",
    "rota": "scheduler",
    "tally": "rewards",
}
# What is under these was never more than work in progress.
_PRIVATE_IN_1 = {"cursor", "lanes", "chains", "impasse", "workers", "settled", "guest"}


def _public_name_of_1(path: str) -> str | None:
    keys = re.findall(r"\['(.*?)'\]|(\w+)", path)
    fields = [field for _, field in keys]
    is_users = fields[:3] == ["ledger", "best", "aux"]
    if not is_users and _PRIVATE_IN_1.intersection(fields):
        return None
    names = [
        key or (field if is_users and place else _PUBLIC_NAMES_OF_1.get(field, field))
        for place, (key, field) in enumerate(keys)
    ]
    return ".".join(filter(None, names))


def _path_in_2(path: str) -> str:
    return path.replace(".ledger.best.", ".ledger.archive.")


def _structs_named(name: str, node: object) -> list[Stored]:
    """In the order of their leaves."""
    if isinstance(node, dict) and node.get("struct") == name:
        return [node]
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [found for child in children for found in _structs_named(name, child)]


def _index_from_1(index: Stored) -> Stored:
    """Each state that `save` was given gets its public names, and its ledger an archive."""
    entries = index["leaves"]
    prefixes = [
        entry["name"].removesuffix(".cursor.told") for entry in entries if entry["name"].endswith(".cursor.told")
    ]
    states = []
    for prefix, node in zip(prefixes, _structs_named("State", index["structure"]), strict=False):
        ledger = node["fields"]["ledger"]["fields"]
        best = ledger["archive"] = ledger.pop("best")
        names = {}
        for entry in entries:
            if entry["name"].startswith(prefix + "."):
                public = _public_name_of_1(entry["name"].removeprefix(prefix))
                entry["name"] = _path_in_2(entry["name"])
                if public is not None:
                    names[public] = entry["name"]
        states.append(
            {"path": prefix, "names": names, "layout": best["fields"]["layout"], "aux": best["fields"]["aux"]}
        )
    return index | {"states": states}


def _unpacked_1(runner: Stored) -> Stored:
    """The state around a Python objective was one vector, and its search was inside a wrapper."""
    leaves = {}
    start = 0
    for path, *shape in ast.literal_eval(runner["layout"]):
        stop = start + math.prod(shape)
        leaves[re.sub(r"^\.search\.inner", ".search", path)] = runner["packed"][start:stop].reshape(shape)
        start = stop
    return leaves


def _run_from_1(run: Stored) -> Stored:
    runner = dict(run["runner"])
    is_packed = "packed" in runner
    leaves = _unpacked_1(runner) if is_packed else runner["state"]
    runner["export"] = {name: leaf for path, leaf in leaves.items() if (name := _public_name_of_1(path)) is not None}
    runner["in_coordinates"] = True
    runner["cache"] = {} if is_packed else {_path_in_2(path): leaf for path, leaf in leaves.items()}
    progress = dict(run["progress"])
    findings = progress.pop("findings")
    progress["labels"] = None if findings is None else np.asarray(findings[".labels"])
    progress["is_grouping"] = "search.labels" in runner["export"]
    return run | {"runner": runner, "progress": progress}


def _run_from_2(run: Stored) -> Stored:
    """There was no `tol`. Nor is it known where the earlier searches ended, so they do not count as agreeing."""
    return run | {"limits": [*run["limits"], None], "agreement": {"is_unanimous": False}}


class _Migration(NamedTuple):
    """From one format to the next: for the index of any snapshot, and for the contents of one that `minimize` took."""

    of_index: Callable[[Stored], Stored]
    of_run: Callable[[Stored], Stored]


_MIGRATIONS = {1: _Migration(_index_from_1, _run_from_1), 2: _Migration(lambda index: index, _run_from_2)}
FORMAT = max(_MIGRATIONS) + 1


def migrated_index(index: Stored, stored_format: int) -> Stored:
    for number in range(stored_format, FORMAT):
        index = _MIGRATIONS[number].of_index(index)
    return index


def migrated_run(run: Stored, stored_format: int) -> Stored:
    for number in range(stored_format, FORMAT):
        run = _MIGRATIONS[number].of_run(run)
    return run
