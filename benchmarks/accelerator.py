"""How much of a step goes to an objective of about 1 ms a batch, and `SurrogateAssisted` on the device and the CPU."""

import argparse
import collections
import glob
import tempfile

import jax
import jax.numpy as jnp
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, race

BATCH, DIMENSION = 4096, 100


def network(size):
    weights = jnp.asarray(np.random.default_rng(0).normal(size=(size, DIMENSION)) / 10, float)
    return mj.Problem(
        lambda x, W: jnp.mean(jnp.sin(W @ x - 1) ** 2), mj.Box(-5, 5, shape=DIMENSION), args=(weights,), grad=False
    )


def regression(size):
    space, X = mj.Programs(5), jnp.asarray(np.random.default_rng(0).uniform(-2, 2, (size, 5)), float)
    y = X[:, 0] * jnp.sin(X[:, 1]) / (3 + X[:, 2]) + jnp.exp(X[:, 3] * X[:, 4] / 4)
    return mj.Problem(lambda program, X, y: jnp.mean((space.evaluate(program, X) - y) ** 2), space, args=(X, y))


CASES = {
    "Memetic": (
        mj.Memetic(
            mj.DE(BATCH), [mj.memes.SolisWets(), mj.memes.Coordinate()], mj.selectors.Neighbors(), lanes=BATCH, depth=32
        ),
        network,
        45_000,
    ),
    "Cooperative": (mj.Cooperative(mj.DE(BATCH), group_size=25), network, 45_000),
    "Islands(PIPE)": (mj.Islands(mj.PIPE(BATCH // 8), 8), regression, 2**10),
}


@jax.jit
def objective_alone(problem, values):
    """Twenty batches in a row, each depending on the last, so that dispatch is not counted."""

    def again(_, total):
        return (
            total + problem.evaluate(jnp.where(total < 0, 0, values), jax.random.key(0)).outcome.value.clip(0, 1).sum()
        )

    return jax.lax.fori_loop(0, 20, again, 0.0)


def kernels(call, most=14):
    """Print the kernels that take most of the device's time."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(call())
        data = jax.profiler.ProfileData.from_file(glob.glob(f"{folder}/**/*.xplane.pb", recursive=True)[0])
        events = [e for plane in data.planes if "/device" in plane.name for line in plane.lines for e in line.events]
        seconds, counts = collections.Counter(), collections.Counter(event.name for event in events)
        for event in events:
            seconds[event.name] += event.duration_ns / 1e6
    print(f"  {len(events)} kernels, {seconds.total():.2f} ms")
    for name, total in seconds.most_common(most):
        print(f"  {total:8.2f} ms {counts[name]:6} x {name[:70]}")


def share(name, scale, profile):
    algorithm, build, size = CASES[name]
    problem, generations = build(max(int(size * scale), 8)), 2 if name == "Memetic" else 20
    state = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), generations)[0]
    if name == "Islands(PIPE)":
        for _ in range(10):
            state = mj.run(algorithm, problem, state, generations)[0]
        values = algorithm.summary(problem.task, state.search).population.points[:BATCH]
    else:
        values = problem.domain.decode(problem.domain.sample(jax.random.key(0), BATCH))

    def steps():
        return mj.run(algorithm, problem, state, generations)[0]

    (_, whole), (_, alone) = race(steps, lambda: objective_alone(problem, values))
    batches = (int(steps().evaluations) - int(state.evaluations)) / BATCH
    print_row(name, 1e3 * alone / 20, 1e3 * whole / batches, f"{alone / 20 * batches / whole:.0%}")
    if profile:
        kernels(steps)


def surrogates(dimension, batch, profile):
    def steps_on(device):
        with jax.default_device(device):
            problem, algorithm = (
                mj.Problem(mj.problems.rosenbrock, [(-5, 5)] * dimension),
                mj.SurrogateAssisted(batch_size=batch),
            )
            arguments = jax.device_put((algorithm, problem, mj.init(algorithm, problem, 0)), device)
            state = mj.run(*arguments, 50)[0]
        return lambda: mj.run(*arguments[:2], state, 50)

    calls = steps_on(jax.devices()[0]), steps_on(jax.devices("cpu")[0])
    (_, device), (_, host) = race(*calls, repeats=3)
    print_row(dimension, batch, 1e3 * device / 50, 1e3 * host / 50, host / device)
    if profile:
        kernels(calls[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=[*CASES, "surrogates"], choices=[*CASES, "surrogates"])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the objective's work, which suits an H100")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    describe_machine()
    print_header("Algorithm", "ms a batch, objective alone", "ms a batch, whole step", "Share in the objective")
    for name in filter(CASES.__contains__, options.cases):
        share(name, options.scale, options.profile)
    if "surrogates" in options.cases:
        print_header("Variables", "Batch", "ms a step, device", "ms a step, CPU", "Ratio")
        for dimension, batch in ((10, 1), (20, 64)):
            surrogates(dimension, batch, options.profile)


if __name__ == "__main__":
    main()
