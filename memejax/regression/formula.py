"""Only here so that pickles from memejax 0.1.0 open. They hold these tuples by position, without field names."""

from memejax.symbolic.formulas.formula import Call, Factor, Term

__all__ = ["Call", "Factor", "Term"]
