"""`memejax demo`."""

import itertools
from pathlib import Path
from typing import Annotated

import jax
import typer

from memejax.cli.output import echo
from memejax.frontends.minimize import minimize
from memejax.problems import LENNARD_JONES_BEST, lennard_jones

_SIZES = ", ".join(map(str, LENNARD_JONES_BEST))
# Each coordinate lies within this distance of 0.
_BOUND = 2.5
# The best known energies are given to six decimals.
_ENERGY_TOLERANCE = 1e-6
# Such a cluster is found sooner than the whole search could be compiled.
_FEW_ATOMS = 26


def demo(
    atoms: Annotated[int, typer.Option(help=f"One of {_SIZES}.")] = 26,
    seed: int = 0,
    max_time: Annotated[float, typer.Option(min=0, help="The most seconds to search for.")] = 60.0,
    output: Annotated[
        Path | None, typer.Option(dir_okay=False, help="The picture; by default a new file here.")
    ] = None,
) -> None:
    """Find the best known shape of a Lennard-Jones cluster, and draw it."""
    from matplotlib.figure import Figure

    from memejax import plot

    if atoms not in LENNARD_JONES_BEST:
        raise typer.BadParameter(f"choose one of {_SIZES}", param_hint="--atoms")
    known = LENNARD_JONES_BEST[atoms]
    echo(f"Arranging {atoms} atoms ({3 * atoms} variables). The best known energy is {known:.6f}.")
    with jax.enable_x64(True):
        bounds = [(-_BOUND, _BOUND)] * (3 * atoms)
        target = known + _ENERGY_TOLERANCE
        result = minimize(lennard_jones, bounds, target=target, max_time=max_time, seed=seed, fuse=atoms > _FEW_ATOMS)
    verdict = "the best known" if result.success else "short of the best known"
    echo(f"Found {result.fun:.6f}, {verdict}, in {result.nfev:,} evaluations and {result.seconds:.2f} s.")

    figure = Figure(figsize=(9, 4), layout="constrained")
    plot.cluster(result.x, figure.add_subplot(1, 2, 1, projection="3d"))
    plot.convergence(result, figure.add_subplot(1, 2, 2), optimum=known)
    figure.suptitle(f"{atoms} Lennard-Jones atoms, energy {result.fun:.4f}")
    output = output or _unused_name()
    try:
        figure.savefig(output, dpi=110, format=output.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint="--output") from None
    echo(f"The picture is in {output}")
    raise typer.Exit(0 if result.success else 1)


def _unused_name() -> Path:
    names = (Path(f"memejax-demo{f'-{number}' if number > 1 else ''}.png") for number in itertools.count(1))
    return next(name for name in names if not name.exists())
