"""Whole processes, from their start to their exit, beside one that only imports JAX and beside the peers.

Each case runs on an empty cache, and then as the user's next script would: with another objective and other bounds.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import describe_machine, print_header, print_row

# In five variables. `xp` is NumPy or JAX's, and the least value is 0.
PROBLEMS = (
    "f = lambda x: xp.sum(xp.arange(1, 6) * (x - 1.3) ** 2); bounds = [(-5, 5)] * 5",
    "f = lambda x: xp.sum(xp.cosh(x - 0.4) - 1) + (x[0] - x[3]) ** 2; bounds = [(-2, 3)] * 5",
)
IN_JAX = "import jax, jax.numpy as xp; {problem}; "
IN_NUMPY = "import numpy as xp; {problem}; "
BASELINE = IN_JAX + "jax.jit(f)(xp.ones(5)).block_until_ready()"
CASES = {
    "JAX objective, to a target": IN_JAX + "import memejax as mj; assert mj.minimize(f, bounds, target=1e-8).success",
    "Python objective, to a target": IN_NUMPY
    + "import memejax as mj; assert mj.minimize(f, bounds, target=1e-8, jit=False).success",
    "JAX objective, no limit": IN_JAX + "import memejax as mj; assert mj.minimize(f, bounds).fun < 1e-8",
    "JAX objective, 100,000 evaluations": IN_JAX + "import memejax as mj; mj.minimize(f, bounds, max_evals=10**5)",
    "Python objective, budget of 60": IN_NUMPY
    + "import memejax as mj; mj.minimize(f, bounds, max_evals=60, jit=False)",
    "Optimizer, 20 points": IN_NUMPY
    + "import memejax as mj; o = mj.Optimizer(bounds); [o.tell(x := o.ask(), f(x)) for _ in range(20)]",
    "memejax demo": "from memejax.cli import app; app(['demo'])",
    "SciPy differential_evolution": IN_NUMPY
    + "import scipy.optimize as so; so.differential_evolution(f, bounds, rng=0)",
    "SciPy dual_annealing": IN_NUMPY + "import scipy.optimize as so; so.dual_annealing(f, bounds, rng=0)",
    "pycma, to a target": IN_NUMPY
    + "import cma; cma.fmin2(f, [0] * 5, 2, dict(bounds=list(bounds[0]), verbose=-9, seed=1, ftarget=1e-8))",
    "Optuna, 60 trials": IN_NUMPY
    + "import optuna; optuna.create_study().optimize("
    + "lambda t: f(xp.array([t.suggest_float(str(i), *b) for i, b in enumerate(bounds)])), 60)",
}
# Each table's law. They have other sizes, and other numbers of columns.
TABLES = (
    (300, 3, lambda X: 2.5 * X[:, 0] * X[:, 1] / X[:, 2] ** 2),
    (500, 2, lambda X: np.sin(X[:, 0]) + X[:, 1] ** 2),
)
FIT = "from memejax.cli import app; app(['fit', 'table.csv', '--target', 'y', '--max-time', '1'])"


def process(script, folder, until=None):
    """Its seconds, to its exit or to the first line of standard error that holds `until`; and its peak memory in MB."""
    environment = os.environ | {"MEMEJAX_CACHE": folder}
    start = time.perf_counter()
    command = [sys.executable, "-c", script]
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as child:
        lines = [(time.perf_counter(), line) for line in child.stderr]
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, "".join(line for _, line in lines)
    end = time.perf_counter() if until is None else next(at for at, line in lines if until in line)
    # A child's peak starts at its parent's, so one that stays below that is unknown.
    is_known = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return end - start, usage.ru_maxrss / 1024 if is_known else np.nan


def fit(table, folder):
    rows, columns, law = table
    X = np.random.default_rng(0).uniform(1, 3, (rows, columns))
    header = ",".join([*(f"x{index}" for index in range(columns)), "y"])
    np.savetxt(Path(folder, "table.csv"), np.column_stack([X, law(X)]), delimiter=",", header=header, comments="")
    return process(FIT, folder, until="y = ")


def measure(name):
    """The baseline, the empty cache and the next script, one after the other so that noise hits them alike."""
    with tempfile.TemporaryDirectory() as folder:
        baseline = process(BASELINE.format(problem=PROBLEMS[0]), folder)
        if name == "memejax fit, first formula":
            return baseline, *(fit(table, folder) for table in TABLES)
        return baseline, *(process(CASES[name].format(problem=problem), folder) for problem in PROBLEMS)


def main():
    names = [*CASES, "memejax fit, first formula"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(names)), help="their numbers, from 0")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    describe_machine()
    print_header("Case", "Baseline, s", "Empty cache, s", "Next, s", "Empty cache, ratio", "Next, ratio", "Peak MB")
    for number in options.cases:
        runs = np.array([measure(names[number]) for _ in range(options.repeats)])
        baseline, empty, later = np.median(runs[:, :, 0], axis=0).tolist()
        print_row(
            names[number],
            baseline,
            empty,
            later,
            empty / baseline,
            later / baseline,
            float(np.median(runs[:, 1, 1])),
        )


if __name__ == "__main__":
    main()
