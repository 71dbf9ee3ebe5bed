"""`SymbolicRegressor` beside Operon, on known laws and on real tables.

A law is recovered if the squared error on fresh rows is under 1e-10 of the variance, and the median relative error is
under 1e-4 beyond the training box. It has the true form if, with constants rounded to three decimals, its difference
from the truth or its ratio to it is constant; that is tested on numbers, within the box and beyond it.
"""

import argparse
import re
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import sympy

import memejax as mj
from benchmarks import laws
from benchmarks.common import describe_machine, print_header, print_row
from memejax.symbolic.tables.table import Table

TABLES = {
    "airfoil_self_noise.dat": "TARGET",
    "yacht_hydrodynamics.data": "resistance",
    "auto-mpg.data": "mpg",
    "winequality-red.csv": "quality",
    "Concrete_Data.csv": "Concrete compressive strength",
    "ENB2012_data.csv": "Y1",
    "Folds5x2_pp.csv": "PE",
    "nikuradse_1.csv": "target",
    "hubble.csv": "v",
    "leavitt.csv": "M",
}


def ours(X, y, seconds, seed, noisy):
    model = mj.SymbolicRegressor(max_time=seconds, random_state=seed).fit(X, y)
    return model.sympy(), model.predict


def operon(X, y, seconds, seed, noisy):
    from pyoperon.sklearn import SymbolicRegressor

    model = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,sqrt,square,exp,log,sin,cos,tanh,constant,variable",
        objectives=["nmse", "length"],
        optimizer_iterations=5,
        max_length=40,
        generations=10**5,
        max_evaluations=10**10,
        max_time=int(seconds),
        n_threads=2,
        epsilon=1e-12,
        random_state=seed,
        **({} if noisy else {"model_selection_criterion": "mean_squared_error"}),
    ).fit(X, y)
    text = model.get_model_string(model.model_, 40, [f"x{at}" for at in range(X.shape[1])])
    return sympy.sympify(text.replace("^", "**")), model.predict


def pipe(X, y, seconds, seed, noisy):
    """`minimize`'s default for programs, `Memetic(PIPE())`, on 64 rows with the scale and offset in closed form."""
    # Columns are repeated up to one width, so that all laws share a compilation.
    columns, space = (
        np.arange(9) % X.shape[1],
        mj.Programs(9, ["add", "sub", "mul", "div", "sqrt", "square", "exp", "log", "sin", "cos", "tanh"]),
    )
    with jax.enable_x64(True):
        args = X[:64, columns], (y[:64] - y[:64].mean()) / y[:64].std()

        def unexplained(program, X, y):
            values = space.evaluate(program, X)
            values -= values.mean()
            residuals = y - values * (values @ y) / (values @ values)
            return mj.Outcome(residuals @ residuals, residuals=residuals)

        program = mj.minimize(unexplained, space, args=args, max_time=seconds, target=1e-22, seed=seed).x
        slope, offset = np.polyfit(space.evaluate(program, args[0]), y[:64], 1)
    names = {sympy.Symbol(f"x{at}"): sympy.Symbol(f"x{own}") for at, own in enumerate(columns)}
    return slope * space.sympy(program).xreplace(names) + offset, None


def size(expression):
    return sum(1 for _ in sympy.preorder_traversal(expression))


def rounded(expression):
    return expression.xreplace({each: sympy.Float(round(float(each), 3)) for each in expression.atoms(sympy.Float)})


@np.errstate(all="ignore")
def judge(law, found, rng):
    """Whether it is recovered, and whether it has the true form."""
    inside, beyond = (
        rng.uniform(law.lows, law.highs + k * (law.highs - law.lows), (1000, len(law.lows))) for k in (0, 1)
    )
    truth, far = law.values(inside), law.values(beyond)
    outside = (beyond > law.highs).any(axis=1) & np.isfinite(far)
    with np.errstate(all="ignore"):
        relative = np.nan_to_num(np.abs(law.values(beyond, found) / far - 1)[outside], nan=np.inf)
        recovered = (
            np.mean((law.values(inside, found) - truth) ** 2) < 1e-10 * truth.var() and np.median(relative) < 1e-4
        )
        points = np.vstack([inside, beyond[outside]])
        forms = []
        for own, true in ((found, law.truth), (rounded(found), rounded(law.truth))):
            own, true = law.values(points, own), law.values(points, true)
            for change, unit in ((own - true, np.median(np.abs(true))), (own / true, np.nanmedian(np.abs(own / true)))):
                forms.append(
                    np.quantile(np.nan_to_num(np.abs(change - np.nanmedian(change)), nan=1e300), 0.9) < 1e-8 * unit
                )
    return bool(recovered), any(forms)


def on_laws(options, methods):
    chosen = getattr(laws, options.set)(options.folder)
    chosen = [law for law in chosen if law.name in options.only] if options.only else chosen[:: options.every]
    results = {name: [] for name in methods}
    for number, law in enumerate(chosen):
        rng = np.random.default_rng([options.seed, number])
        X = rng.uniform(law.lows, law.highs, (1000, len(law.lows))) if law.rows is None else law.rows[0]
        y = law.values(X) if law.rows is None else law.rows[1]
        y = y + options.noise * np.sqrt(np.mean(y**2)) * rng.normal(size=len(y))
        for name, fit in methods.items():
            started = time.perf_counter()
            found, _ = fit(X, y, options.seconds, options.seed, options.noise > 0)
            seconds, verdict = time.perf_counter() - started, judge(law, found, rng)
            results[name].append((*verdict, size(found) / size(law.truth), seconds))
            if options.each:
                print(
                    name,
                    law.name,
                    *map(int, verdict),
                    f"{seconds:.1f}s",
                    size(law.truth),
                    size(found),
                    re.sub(r"(\.\d{3})\d+", r"\1", str(found))[:150],
                    flush=True,
                )
    print_header("Method", "Laws", "Recovered", "True form", "Median size over the true one", "Median seconds")
    for name, rows in results.items():
        recovered, form, ratio, seconds = np.array(rows).T
        right = (form if options.noise else recovered) > 0
        print_row(
            name,
            len(rows),
            f"{recovered.mean():.0%}",
            f"{form.mean():.0%}",
            np.median(ratio[right]) if right.any() else np.nan,
            np.median(seconds),
        )


def on_tables(options, methods):
    print_header("Table", *(f"{measure}, {name}" for measure in ("R2", "Size") for name in methods))
    for file, target in TABLES.items():
        if options.only and file not in options.only:
            continue
        table = Table(Path(options.folder, "tables", file), [target]).select(target, ["Y2"] * (target == "Y1"))
        scores = []
        for split in range(options.splits):
            test, train = np.split(
                np.random.default_rng([options.seed, split]).permutation(len(table.y)), [len(table.y) // 4]
            )
            for fit in methods.values():
                found, predict = fit(table.X[train], table.y[train], options.seconds, split, True)
                error = np.nan_to_num(np.mean((predict(table.X[test]) - table.y[test]) ** 2), nan=np.inf)
                scores.append((1 - error / table.y[test].var(), size(found)))
        print_row(file, *np.median(np.reshape(scores, (options.splits, -1, 2)), axis=0).T.ravel())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["feynman", "strogatz", "engineering", "tables"])
    parser.add_argument("folder", nargs="?", help="holds feynman/, strogatz/ and tables/")
    parser.add_argument("--methods", nargs="+", choices=["memejax", "operon", "pipe"], default=["memejax", "operon"])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--noise", type=float, default=0, help="as a share of the root mean square of the target")
    parser.add_argument("--every", type=int, default=1, help="take every so many laws")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    describe_machine()
    methods = {name: {"memejax": ours, "operon": operon, "pipe": pipe}[name] for name in options.methods}
    (on_tables if options.set == "tables" else on_laws)(options, methods)


if __name__ == "__main__":
    main()
