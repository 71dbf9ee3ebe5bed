"""Each case runs in processes of its own, since the number of CPU devices is fixed when JAX starts."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest

import memejax as mj

PREAMBLE = """
import sys, jax, jax.numpy as jnp, numpy as np
import memejax as mj

def compare(algorithm, fun, space, mesh, **settings):
    states = []
    for own in (None, mesh):
        problem = mj.Problem(fun, space, mesh=own, **settings)
        states.append(mj.step(algorithm, problem, mj.init(algorithm, problem, 0))[0])
    assert all(leaf.sharding.device_set == set(jax.devices()) for leaf in jax.tree.leaves(states[1]))
    for (path, one), many in zip(jax.tree.leaves_with_path(states[0]), jax.tree.leaves(states[1]), strict=True):
        np.testing.assert_allclose(one, many, 1e-4 * (one.dtype.kind == "f"), 1e-4, err_msg=f"{algorithm} {path}")
    return problem, states[1]

def bowl(x, centre):
    return jnp.sum((x - centre) ** 2)

BOX, ARGS = mj.Box(-5, 5, shape=6), (np.arange(6.0) / 2,)
"""


def start(body, devices, *arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(body), *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def outputs(*processes):
    try:
        results = [process.communicate(timeout=400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), [
        error[-3000:] for _, error in results
    ]
    return [printed.splitlines()[-1] for printed, _ in results]


@pytest.mark.slow
def test_eight_devices_take_the_same_step_as_one():
    body = """
    mesh = jax.make_mesh((2, 4), ("a", "b"))
    problem, state = compare(mj.DE(21), bowl, BOX, mesh, args=ARGS)
    compare(mj.Islands(mj.CMAES(), 8, interval=1), bowl, BOX, mesh, args=ARGS, batch_size=4)
    compare(mj.Cooperative(mj.DE(16), group_size=3), bowl, BOX, jax.devices(), args=ARGS)
    compare(mj.Memetic(mj.Hopping(8), [mj.memes.Adam()], depth=3), bowl, BOX, mesh, args=ARGS)
    compare(mj.ES(10), lambda x, key: x @ x + jax.random.normal(key), BOX, mesh, noisy=True)
    space, X = mj.Programs(1, ["add", "mul"]), np.linspace(-1, 1, 9)[:, None]
    compare(mj.Islands(mj.PIPE(8), 8), lambda p: jnp.mean((space.evaluate(p, X) - X[:, 0] ** 3) ** 2), space, mesh)

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    mj.step(mj.DE(21), problem, state)
    assert not [event for event in events if "backend_compile" in event]

    # Each device has an eighth of the batch.
    problem = mj.Problem(lambda x: jnp.sum(jnp.sinh(x)), BOX, mesh=mesh)
    text = mj.step.lower(mj.DE(88), problem, mj.init(mj.DE(88), problem, 0)).compile().as_text()
    print("f32[11]" in text)
    """
    assert outputs(start(body, 8)) == ["True"]


@pytest.mark.slow
def test_two_processes_share_a_run_and_its_checkpoint(tmp_path):
    body = """
    jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
    assert jax.device_count() == 4
    compare(mj.Islands(mj.DE(6), 4, interval=1), bowl, BOX, jax.devices(), args=ARGS)
    call = dict(args=ARGS, algorithm=mj.CMAES(), mesh=jax.devices())
    first = mj.minimize(bowl, BOX, max_evals=450, checkpoint=sys.argv[3], **call)
    resumed = mj.minimize(bowl, BOX, max_evals=1800, checkpoint=sys.argv[3], **call)
    assert (first.nfev, resumed.nfev) == (450, 1800) and resumed.fun < 1e-6
    assert resumed.fun == mj.minimize(bowl, BOX, max_evals=1800, **call).fun
    print(resumed.x.tolist(), mj.minimize(bowl, BOX, max_time=0.5, **call).nfev)
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    first, second = outputs(*(start(body, 2, address, rank, tmp_path) for rank in (0, 1)))
    assert first == second


def test_what_is_no_mesh_is_refused():
    with pytest.raises(TypeError, match="mesh must be"):
        mj.Problem(None, [(0, 1)], mesh=4)
