"""Tune a scikit-learn pipeline over a mixed space, in 100 trials."""

import warnings

from sklearn import preprocessing
from sklearn.datasets import make_friedman1
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

import memejax as mj

X, y = make_friedman1(240, 12, noise=1.0, random_state=0)
SPACE = {
    "scaler": mj.Choice(["StandardScaler", "MinMaxScaler", "Normalizer"]),
    "features": mj.Box(1, 12, integer=True),
    "kernel": mj.Choice(["rbf", "poly", "sigmoid"]),
    "degree": mj.Box(2, 5, integer=True),
    "C": mj.Box(1e-2, 1e4, log=True),
    "gamma": mj.Box(1e-4, 10, log=True),
    "epsilon": mj.Box(1e-2, 10, log=True),
}


def error(settings):
    """The share of the variance that cross-validation leaves unexplained."""
    machine = SVR(
        **{name: settings[name] for name in ("kernel", "degree", "C", "gamma", "epsilon")}, coef0=1, max_iter=3000
    )
    model = make_pipeline(
        SelectKBest(f_regression, k=settings["features"]), getattr(preprocessing, settings["scaler"])(), machine
    )
    with warnings.catch_warnings(action="ignore"):  # of settings that do not converge
        return 1 - cross_val_score(model, X, y, cv=3).mean()


def main():
    result = mj.minimize(error, SPACE, jit=False, max_evals=100)
    print(result.trials.nsmallest(5, "value"))
    return result.fun


if __name__ == "__main__":
    main()
