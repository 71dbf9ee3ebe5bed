"""Every test runs with warnings as errors and without silent rank promotion."""

import os
import tempfile

import jax
import pytest

# Compiling takes most of the suite's time. Set XLA_FLAGS, even to nothing, to test fully optimised code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# A cache of this run's own, which its workers share.
if "PYTEST_XDIST_WORKER" not in os.environ:
    CACHE = tempfile.TemporaryDirectory(prefix="memejax-cache-", ignore_cleanup_errors=True)
    os.environ["MEMEJAX_CACHE"] = CACHE.name
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        CACHE.cleanup()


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
