"""Whole programs that use memejax. Run one with `python -m examples.NAME`."""
