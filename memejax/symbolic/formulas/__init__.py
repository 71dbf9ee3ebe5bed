"""Formulas as data: their normal form, their values, their text, and the model that a fit leaves."""
