"""Evolvers: algorithms that vary and select a population."""
