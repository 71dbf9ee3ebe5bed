"""The tuning example against Optuna's TPE: the mean over seeds of the best cross-validated error."""

import argparse

import numpy as np
import optuna

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row
from examples.tune_model import SPACE, error

BUDGETS = (25, 50, 100)


def suggested(trial):
    def one(name, space):
        if isinstance(space, mj.Choice):
            return trial.suggest_categorical(name, space.options.items)
        if any(space.integer[0]):
            return trial.suggest_int(name, int(space.lower), int(space.upper))
        return trial.suggest_float(name, float(space.lower), float(space.upper), log=any(space.log[0]))

    return {name: one(name, space) for name, space in SPACE.items()}


def tpe(multivariate):
    def search(seed):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=multivariate))
        study.optimize(lambda trial: error(suggested(trial)), BUDGETS[-1])
        return [trial.value for trial in study.trials]

    return search


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    describe_machine()
    methods = {
        "memejax": lambda seed: mj.minimize(error, SPACE, jit=False, max_evals=BUDGETS[-1], seed=seed).trials["value"]
    }
    print_header("Method", *(f"{budget} trials: mean (median)" for budget in BUDGETS))
    for name, search in (
        methods | ({} if options.no_peer else {"TPE": tpe(False), "multivariate TPE": tpe(True)})
    ).items():
        best = np.fmin.accumulate([search(seed) for seed in range(options.seeds)], axis=1)
        print_row(
            name, *(f"{best[:, budget - 1].mean():.4f} ({np.median(best[:, budget - 1]):.4f})" for budget in BUDGETS)
        )


if __name__ == "__main__":
    main()
