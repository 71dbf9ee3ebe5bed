"""The PIPE paper's tasks: PIPE as published, classic GP, and our memes and islands."""

import argparse

import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row

BUDGET, CURVE_BUDGET = 500_000, 100_000


def algorithms(leaf_share):
    return {
        "PIPE as published": mj.PIPE.literal(leaf_share=leaf_share),
        "GP": mj.GA(2000, crossover_rate=0.9, mutation_rate=0.0, elites=1, tournament_size=7),
        "Islands(Memetic(PIPE))": mj.Islands(mj.Memetic(mj.PIPE())),
        "The default": None,
    }


def runs(task, algorithm, seeds, budget):
    settings = {"algorithm": algorithm, "max_evals": budget, "target": task.target, "progress": False}
    return [mj.minimize(task.loss, task.space, seed=seed, dtype="float32", **settings) for seed in seeds]


def curve(seeds):
    task, errors = mj.problems.regression_curve(), {}
    for name, algorithm in algorithms(0.8).items():
        results = runs(task, algorithm, seeds, CURVE_BUDGET)
        errors[name] = np.nan_to_num([[each.fun, task.test_loss(each.x)] for each in results], nan=np.inf)
    print_header("Curve", "Median error", "Least", "Median test error", "Beat every GP run", "Lost to every one")
    for name, own in errors.items():
        shares = (own < errors["GP"].min(axis=0)).mean(axis=0), (own > errors["GP"].max(axis=0)).mean(axis=0)
        medians = np.median(own, axis=0)
        print_row(name, medians[0], own[:, 0].min(), medians[1], *(f"{a:.0%} (test {b:.0%})" for a, b in shares))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    describe_machine()
    curve(seeds)
    print()
    print_header("Task", "Algorithm", "Solved", "Median evaluations of those", "Seconds a run")
    for title in ("parity", "multiplexer", "maze"):
        for name, algorithm in algorithms(0.6).items():
            results = runs(getattr(mj.problems, title)(), algorithm, seeds, BUDGET)
            solved = [each.nfev for each in results if each.success]
            effort = f"{np.median(solved):,.0f}" if solved else "-"
            print_row(
                title, name, f"{len(solved) / len(results):.0%}", effort, np.mean([each.seconds for each in results])
            )


if __name__ == "__main__":
    main()
