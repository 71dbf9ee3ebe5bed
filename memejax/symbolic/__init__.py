"""The formula finder: from a table to a short formula.

Each part imports only from those listed before it:

- `tables` reads files and arrays of numbers.
- `formulas` defines a formula, and evaluates, rewrites, prints and saves it.
- `fitting` fits a formula's constants to the data, with compiled code.
- `search` proposes formulas on the host and keeps the best. It starts at `search.discovery.discover`.
- `regressor` is the scikit-learn estimator.

This file imports none of them, since scikit-learn and pandas are slow to load.
"""
