"""Formulas with the ranges of their variables: our engineering set, and readers for the public ones."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sympy

# Textbook laws with typical constants, as (formula, ranges).
ENGINEERING = {
    "Steinhart-Hart": ("1/(1.129e-3 + 2.341e-4*log(R) + 8.775e-8*log(R)**3)", {"R": (500, 5e4)}),
    "Antoine": ("10**(8.07131 - 1730.63/(233.426 + T))", {"T": (1, 100)}),
    "Arrhenius": ("3.2e9*T**0.5*exp(-7850/T)", {"T": (300, 700)}),
    "Sutherland": ("1.458e-6*T**1.5/(T + 110.4)", {"T": (200, 1500)}),
    "Dittus-Boelter": (
        "0.023*Re**0.8*Pr**0.4*k/D",
        {"Re": (1e4, 1e5), "Pr": (0.7, 100), "k": (0.1, 0.7), "D": (0.01, 0.1)},
    ),
    "Ranz-Marshall": ("2 + 0.6*Re**0.5*Pr**(1/3)", {"Re": (1, 200), "Pr": (0.6, 250)}),
    "Swamee-Jain": ("0.25/(log(e/3.7 + 5.74/Re**0.9)/log(10))**2", {"e": (1e-5, 1e-2), "Re": (5e3, 1e6)}),
    "Ergun": (
        "150*1.8e-5*(1 - p)**2*v/(p**3*d**2) + 2.1*(1 - p)*v**2/(p**3*d)",
        {"p": (0.3, 0.6), "v": (0.1, 2), "d": (1e-3, 1e-2)},
    ),
    "van der Waals": ("8.314*T/(V - 4.267e-5) - 0.364/V**2", {"T": (320, 600), "V": (2e-4, 2e-3)}),
    "Shockley": ("2.5e-9*(exp(6630*V/T) - 1)", {"V": (0.02, 0.5), "T": (260, 360)}),
    "Hill": ("87.5*c**2.7/(26.8**2.7 + c**2.7)", {"c": (2, 100)}),
    "Haldane": ("0.83*S/(12.4 + S + S**2/215)", {"S": (1, 600)}),
    "Logistic": ("665/(1 + 71.3*exp(-0.547*t))", {"t": (0, 18)}),
    "Damped wave": ("4.2*exp(-0.31*t)*cos(2.7*t + 0.4)", {"t": (0, 8)}),
    "Resonance": ("V/sqrt(47**2 + (0.012*w - 1/(3.3e-6*w))**2)", {"V": (1, 12), "w": (1e3, 1e4)}),
    "Planck": ("1.191e-16/(l**5*(exp(1.4388e-2/(l*T)) - 1))", {"l": (5e-7, 5e-6), "T": (2000, 6000)}),
    "Barometric": ("101325*(1 - 0.0065*h/T)**5.2559", {"h": (0, 1e4), "T": (260, 310)}),
    "Wind chill": ("13.12 + 0.6215*T - 11.37*v**0.16 + 0.3965*T*v**0.16", {"T": (-40, 10), "v": (5, 80)}),
    "Manning": ("(b*h)**(5/3)/(b + 2*h)**(2/3)*sqrt(S)/0.013", {"b": (1, 8), "h": (0.2, 3), "S": (1e-4, 1e-2)}),
    "Fin": ("tanh(0.141*L*sqrt(h/t))/(0.141*L*sqrt(h/t))", {"L": (0.01, 0.1), "h": (10, 200), "t": (1e-3, 5e-3)}),
    "Lennard-Jones": ("6.6e-21*((3.4e-10/r)**12 - (3.4e-10/r)**6)", {"r": (3.2e-10, 8e-10)}),
    "Nernst": ("1.1 - 4.309e-5*T*log(a/b)", {"T": (275, 350), "a": (1e-3, 1), "b": (1e-3, 1)}),
    "Paschen": ("365*p*d/(log(15*p*d) - 1.529)", {"p": (5, 100), "d": (0.2, 2)}),
    "Two decays": ("12.5*exp(-1.9*t) + 3.1*exp(-0.21*t)", {"t": (0, 10)}),
}


class Law(NamedTuple):
    """`rows` are given ones, as (X, y); otherwise they are drawn between `lows` and `highs`."""

    name: str
    truth: sympy.Expr
    lows: np.ndarray
    highs: np.ndarray
    rows: tuple | None = None

    def values(self, X, expression=None):
        function = sympy.lambdify(sympy.symbols(f"x:{X.shape[1]}"), self.truth if expression is None else expression)
        with np.errstate(all="ignore"):
            return np.broadcast_to(np.real_if_close(function(*X.T)), len(X)).astype(float)


def parsed(formula, names):
    known = {"ln": sympy.log, "arcsin": sympy.asin, "arccos": sympy.acos}
    return sympy.sympify(formula, known | {name: sympy.Symbol(f"x{at}") for at, name in enumerate(names)})


def engineering(folder=None):
    return [
        Law(name, parsed(formula, ranges), *np.array(list(ranges.values())).T)
        for name, (formula, ranges) in ENGINEERING.items()
    ]


def feynman(folder):
    def numbers(text):
        return np.array(text.replace(";", " ").split(), float)

    with open(Path(folder, "feynman/equations.csv")) as file:
        return [
            Law(
                row["name"],
                parsed(row["formula"], row["variables"].replace(";", " ").split()),
                numbers(row["lows"]),
                numbers(row["highs"]),
            )
            for row in csv.DictReader(file)
        ]


def strogatz(folder):
    import pandas as pd

    laws = []
    for row in pd.read_csv(Path(folder, "strogatz/formulas.csv")).itertuples():
        table = pd.read_csv(Path(folder, "strogatz", row.file), sep=None, engine="python").to_numpy()
        X = table[:, 1:]
        laws.append(Law(row.name, parsed(row.formula, "xy"), X.min(axis=0), X.max(axis=0), (X, table[:, 0])))
    return laws
