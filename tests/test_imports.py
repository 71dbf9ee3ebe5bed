"""Imports point toward `core`."""

import ast
from pathlib import Path

import memejax

# A package may import from the layers before its own.
LAYERS = [
    {"arrays"},
    {"spaces"},
    {"core"},
    {"evolvers"},
    {"programs"},
    {"composites", "storage"},
    {"memetic"},
    {"coevolution", "surrogates", "symbolic"},
    {"presets", "problems", "regression"},
    {"frontends"},
    {"plot"},
    {"cli"},
]
# These modules of `core` know nothing of searches. They are a layer of their own, which `spaces` stands on.
ARRAYS = {"checks", "missing", "polynomial", "precision", "pytree", "random", "totals"}
HEIGHTS = {package: height for height, layer in enumerate(LAYERS) for package in layer}


def layer_of(package, module="", *rest):
    return "arrays" if package == "core" and module.removesuffix(".py") in ARRAYS else package


def packages_imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in ((prefix + alias.name).split(".") for alias in node.names):
                if parts[0] == "memejax":
                    # The top of the package has everything that `cli` may use.
                    yield layer_of(*parts[1:]) if parts[1:] and parts[1] in HEIGHTS else "plot"


def test_no_package_imports_from_beside_or_above_it():
    root = Path(memejax.__file__).parent
    edges = {
        (layer_of(*path.relative_to(root).parts), other)
        for path in root.glob("*/**/*.py")
        for other in packages_imported(path)
    }
    assert {package for package, _ in edges} == set(HEIGHTS)
    assert not [(own, other) for own, other in edges if own != other and HEIGHTS[other] >= HEIGHTS[own]]
