"""The `memejax` command. Each subcommand loads its slow libraries only when it runs."""

import typer

from memejax.cli.bench import bench
from memejax.cli.demo import demo
from memejax.cli.formulas import fit, predict

app = typer.Typer(
    help="Evolutionary and memetic search in JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_show_locals=False,
    rich_markup_mode=None,
)
for command in (demo, fit, predict, bench):
    app.command()(command)
