import importlib
from pathlib import Path

import jax
import pytest

# What each example's `main` returns must lie in this range.
EXPECTED = {
    "diffrax_fit": (0, 0.05),
    "many_fits": (0.97, 1),
    "policy": (0.4, 1),
    "stiff_ode": (0, 0.1),
    "training_loop": (0, 0.03),
    "tune_model": (0, 0.2),
    "tune_settings": (0, 0.8),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Diffrax's and Equinox's own
@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("examples/[a-z]*.py")), ids=lambda path: path.stem
)
def test_an_example_does_what_it_says(path):
    low, high = EXPECTED[path.stem]
    with jax.numpy_rank_promotion("allow"):
        assert low <= importlib.import_module(f"examples.{path.stem}").main() <= high
