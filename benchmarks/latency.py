"""The time from a new process to an answer, and what a second call costs beyond its search."""

import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, seconds

SCRIPTS = {
    "import jax alone": "import jax",
    "memejax": "import memejax as mj; assert mj.minimize(mj.problems.rosenbrock, [(-5, 5)] * 10).fun < 1e-6",
    "memejax, jit=False": "import memejax as mj, scipy.optimize as so; "
    "assert mj.minimize(so.rosen, [(-5, 5)] * 10, jit=False).fun < 1e-6",
    "SciPy dual_annealing": "import scipy.optimize as so; so.dual_annealing(so.rosen, [(-5, 5)] * 10, rng=0)",
    "SciPy differential_evolution": "import scipy.optimize as so; "
    "so.differential_evolution(so.rosen, [(-5, 5)] * 10, rng=0)",
    "pycma": "import cma; cma.fmin2(cma.ff.rosen, [0] * 10, 2, {'bounds': [-5, 5], 'verbose': -9, 'seed': 1})",
}


def new_process(script):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", script]
        return seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True).returncode)


def second_calls():
    """The compilations in 20 later calls, and their median time outside the search."""

    def shifted(x, shift):
        return mj.problems.rosenbrock(x - shift)

    shifts = [jnp.asarray(shift) for shift in np.random.default_rng(0).uniform(-1, 1, (21, 10))]
    mj.minimize(shifted, [(-5, 5)] * 10, args=(shifts[0],))
    events, overheads = [], []
    jax.monitoring.register_event_duration_secs_listener(lambda event, duration, **_: events.append(event))
    for seed, shift in enumerate(shifts[1:], 1):
        start = time.perf_counter()
        result = mj.minimize(shifted, [(-5, 5)] * 10, args=(shift,), seed=seed)
        overheads.append(time.perf_counter() - start - result.seconds)
    return sum("backend_compile" in event for event in events), float(np.median(overheads))


def main():
    describe_machine()
    print_header("10-D Rosenbrock in a new process", "seconds, median of 5")
    for name, script in SCRIPTS.items():
        print_row(name, float(np.median([new_process(script) for _ in range(5)])))
    compilations, overhead = second_calls()
    print(f"\nLater calls: {compilations} compilations, and {overhead * 1e3:.1f} ms each beyond the search")


if __name__ == "__main__":
    main()
