"""A `Choice` whose options have spaces of their own."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

KERNEL = mj.Choice(
    {
        "poly": {"degree": mj.Box(2, 5, integer=True), "bias": (-1, 1)},
        "linear": {},
        "rbf": {"gamma": mj.Box(1e-3, 10, log=True)},
    }
)
SPACE = {"kernel": KERNEL, "c": (0, 4)}
NESTED = mj.Choice(
    {"b": {"deep": mj.Choice({"y": {"n": mj.Box(-1, 1, integer=True)}, "x": {}}), "on": mj.Bits(1)}, "a": {}}
)
EVERY_NESTED = [("a", {})] + [
    ("b", {"deep": deep, "on": [on]})
    for deep, on in itertools.product([("x", {}), *(("y", {"n": n}) for n in (-1, 0, 1))], (0, 1))
]


def loss(x, xp=jnp):
    name, own = x["kernel"]
    assert set(own) == {"poly": {"degree", "bias"}, "linear": set(), "rbf": {"gamma"}}[name]
    if name == "poly":
        return (x["c"] - 1) ** 2 + (own["degree"] - 3) ** 2 + (own["bias"] - 0.5) ** 2
    return (x["c"] - 1) ** 2 + (1.0 if name == "linear" else 0.5 + xp.log(own["gamma"]) ** 2)


def plain(point):
    return repr(jax.tree.map(lambda leaf: np.asarray(leaf).tolist(), point))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": mj.GA()},
        {"algorithm": mj.DE(), "jit": False, "args": (np,)},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"jit": False, "args": (np,), "max_evals": 150}, marks=pytest.mark.slow),
    ],
)
def test_the_objective_gets_a_pair_and_the_best_branch_is_found(settings):
    result = mj.minimize(loss, SPACE, **{"max_evals": 3000} | settings)
    assert result.x["kernel"] == ("poly", {"degree": 3, "bias": pytest.approx(0.5, abs=0.05)})
    assert result.fun == pytest.approx(loss(result.x, np), abs=1e-12)


def test_a_finite_space_is_used_up_with_no_point_paid_for_twice():
    seen = []
    result = mj.minimize(lambda x: seen.append(plain(x)) or 1.0, NESTED, jit=False, algorithm=mj.GA(), max_evals=100)
    assert sorted(seen) == sorted(map(plain, EVERY_NESTED))
    assert "every point" in result.message


def test_points_go_in_as_they_come_out_and_through_a_table():
    x0 = {"kernel": ("rbf", {"gamma": 2.0}), "c": 3.0}
    first = mj.Optimizer(SPACE, x0=x0, algorithm=mj.GA())
    points = first.ask(40)
    assert points[0] == x0
    first.tell(points, [loss(point, np) for point in points])
    table = first.result.trials
    assert table["kernel"].tolist() == [point["kernel"][0] for point in points]
    assert (table["kernel.poly.degree"].notna() == (table["kernel"] == "poly")).all()

    second = mj.Optimizer(SPACE, x0=x0, algorithm=mj.GA())
    second.tell(table, table["value"])
    assert second.result.x == first.result.x
    assert second.ask() not in points


@pytest.mark.parametrize("kernel", ["poly", ("cubic", {}), ("poly", {"degree": 3}), ("poly", {"degree": 9, "bias": 0})])
def test_a_start_that_is_no_point_is_refused(kernel):
    with pytest.raises(ValueError, match="x0"):
        mj.Problem(loss, SPACE, x0={"kernel": kernel, "c": 1.0})


def test_a_pair_cannot_be_read_under_jit():
    state = mj.init(mj.GA(), mj.Problem(loss, SPACE), 0)
    assert state.best.x["kernel"][0] in ("poly", "linear", "rbf")
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda state: state.best.x)(state)


def test_too_many_combinations_for_jax_are_refused():
    with pytest.raises(ValueError, match="512 combinations"):
        mj.Problem(lambda x: 0.0, {f"c{index}": mj.Choice({"a": {}, "b": {}}) for index in range(9)})
