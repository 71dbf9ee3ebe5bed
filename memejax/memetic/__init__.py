"""Memetic search: an evolver, local searches, and a selector that learns which of them pays."""
