"""Algorithms that run other algorithms whole: one after another, side by side, or in turn."""
