"""Every test runs with warnings as errors and without silent rank promotion."""

import os

import jax
import pytest

# Compiling takes most of the suite's time. Set XLA_FLAGS, even to nothing, to test fully optimised code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles something."""
    events = []

    def listen(event, duration, **details):
        if "backend_compile" in event:
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
