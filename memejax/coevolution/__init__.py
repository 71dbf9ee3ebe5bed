"""Cooperative coevolution: groups of variables, the species that search them, and their births and deaths."""
