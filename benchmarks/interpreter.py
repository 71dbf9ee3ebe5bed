"""The interpreter against Operon on two threads, on the same distinct random programs of about 22 nodes.

Rates are live nodes times rows a second. `--devices 2` configures two CPU devices.
"""

import argparse
import functools

import jax
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, race

VARIABLES = 5
FUNCTIONS = {
    "default": ["add", "sub", "mul", "div", "sin", "cos", "exp", "log"],
    "arithmetic": ["add", "sub", "mul", "div"],
}


def random_programs(space, count, seed=0):
    """Sizes are uniform in [13, 31]. Functions are equally likely, and a quarter of the leaves are constants."""
    rng = np.random.default_rng(seed)
    unary, binary = (np.flatnonzero(space.arities == arity) for arity in (1, 2))

    def tree(size):
        if size == 1 or (size == 2 and not unary.size):
            return [0 if rng.random() < 0.25 else 1 + rng.integers(VARIABLES)]
        symbol = rng.choice(unary if size == 2 else np.append(unary, binary))
        left = rng.integers(1, size - 1) if symbol in binary else size - 1
        return [symbol, *tree(left), *(tree(size - 1 - left) if symbol in binary else [])]

    symbols = np.full((count, space.max_nodes), -1, np.int32)
    for row in symbols:
        nodes = tree(rng.integers(13, 32))
        row[: len(nodes)] = nodes
    return mj.Program(symbols, np.where(symbols == 0, rng.uniform(0.1, 2, symbols.shape), 0).astype(np.float32), space)


def reusing_evaluator(space, programs, X):
    """Writes over its last result, as Operon does here and as a search does from one generation to the next."""
    evaluate = jax.jit(lambda old, *inputs: space.evaluate(*inputs), donate_argnums=0, keep_unused=True)
    held = []

    def again():
        held.append(evaluate(held.pop() if held else space.evaluate(programs, X), programs, X))
        return held[0]

    return again


def operon_evaluator(space, programs, X):
    import pyoperon

    columns = np.asfortranarray(X)
    dataset = pyoperon.Dataset(columns)
    hashes = {space.variables[variable.Index]: variable.Hash for variable in dataset.Variables}
    trees = [pyoperon.InfixParser.Parse(text, hashes) for text in space.format(programs)]
    values = np.zeros((len(trees), len(X)), np.float32)

    def evaluate(viewed=columns):  # the dataset does not keep its array alive
        pyoperon.EvaluateTrees(trees, dataset, pyoperon.Range(0, len(X)), values.reshape(-1), 2)
        return values

    return evaluate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--programs", type=int, default=2048)
    parser.add_argument("--rows", type=int, nargs="+", default=[128, 1024, 10_000])
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", options.devices)
    describe_machine()
    rates = ("memejax, 1e9/s", "Operon, 1e9/s", "Ratio", "Ratio into fresh memory")
    print_header("Functions", "Rows", *rates, "Values that agree", "Compile, s")
    for name, functions in FUNCTIONS.items():
        space = mj.Programs(VARIABLES, functions, max_depth=31)
        programs = random_programs(space, options.programs)
        for rows in options.rows:
            X = np.random.default_rng(1).uniform(-2, 2, (rows, VARIABLES)).astype(np.float32)
            on_device, work = jax.device_put((programs, X)), programs.size.sum() * rows / 1e9
            calls = [functools.partial(space.evaluate, *on_device), reusing_evaluator(space, *on_device)]
            calls += [] if options.no_peer else [operon_evaluator(space, programs, X)]
            (compiling, fresh), (_, ours), *peer = race(*calls, repeats=15)
            theirs = peer[0][1] if peer else np.nan
            agree = np.isclose(calls[0](), calls[-1](), rtol=1e-2, atol=1e-3, equal_nan=True).mean() if peer else np.nan
            print_row(name, rows, work / ours, work / theirs, theirs / ours, theirs / fresh, f"{agree:.1%}", compiling)


if __name__ == "__main__":
    main()
