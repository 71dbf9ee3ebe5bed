"""A loop of `minimize` over lambdas that each close over a new number, and how well `max_time` is kept. Linux only."""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, seconds


def footprint():
    """Resident megabytes, and memory maps."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024, len(Path("/proc/self/maps").read_text().splitlines())


def loop(options):
    """With --recompile the number is also an exponent, so that every call needs code of its own."""
    print_header("Call", "Seconds so far", "MB", "Memory maps")
    started = time.perf_counter()
    for call in range(1, options.calls + 1):
        centre = call / options.calls
        power = 2 * call + 2 if options.recompile else 4
        mj.minimize(
            lambda x, c=centre, p=power: jnp.sum((x - c) ** 2 + (0.01 * (x - c)) ** p), [(-5, 5)] * 3, fuse=True
        )
        if call in (1, 50, 200, options.calls):
            megabytes, maps = footprint()
            print_row(call, f"{time.perf_counter() - started:.1f}", round(megabytes), maps)


def clock(options):
    def slow(x):
        wait = lax.fori_loop(0, 700_000, lambda _, own: jnp.sin(own + 1), lax.stop_gradient(x[0]))
        return mj.problems.rastrigin(x) + 1e-30 * wait

    one = jax.jit(slow)
    print(f"A point takes {1e3 * min(seconds(lambda: one(jnp.ones(10))) for _ in range(3)):.0f} ms\n")
    print_header("grad", "max_time", "Seconds of search", "Seconds of a second call", "Evaluations")
    for grad in (None, False):
        for limit in (1, 3):
            for _ in range(2):
                started = time.perf_counter()
                result = mj.minimize(slow, [(-5, 5)] * 10, max_time=limit, grad=grad)
            print_row(grad, limit, result.seconds, time.perf_counter() - started, result.nfev)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["loop", "clock"])
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--recompile", action="store_true", help=loop.__doc__)
    options = parser.parse_args()
    describe_machine()
    {"loop": loop, "clock": clock}[options.what](options)


if __name__ == "__main__":
    main()
