"""What the benchmarks share: timing with compilation apart, and Markdown tables."""

import os
import platform
import time

import jax
import numpy as np


def describe_machine():
    device = jax.devices()[0].device_kind
    print(f"Python {platform.python_version()}, JAX {jax.__version__}, device {device}, {os.cpu_count()} cores\n")


def seconds(call):
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def race(*calls, repeats=5):
    """For each call, (seconds to compile, seconds to run). They take turns, so that noise hits them alike."""
    first = [seconds(call) for call in calls]
    medians = np.median([[seconds(call) for call in calls] for _ in range(repeats)], axis=0)
    return [(max(cold - warm, 0.0), warm) for cold, warm in zip(first, medians, strict=True)]


def geometric_mean(numbers):
    return float(np.exp(np.mean(np.log(numbers))))


def print_header(*columns):
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
