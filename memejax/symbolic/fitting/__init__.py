"""Fits the constants of given formulas by Levenberg-Marquardt, and rounds them to simple values."""
