import types

import numpy as np
import pytest
from matplotlib.figure import Figure

import memejax as mj


def history(details):
    return mj.Info(np.array([np.inf, 1e3, 3.0, 2.001]), np.array([10, 20, 30, 40]), details)


def test_convergence_draws_the_finite_gaps_on_a_log_scale():
    axes = mj.plot.convergence(history({}), Figure().add_subplot(), optimum=2.0)
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[20, 998], [30, 1], [40, 0.001]])
    assert axes.get_yscale() == "log"


def test_memes_draws_each_share_over_time():
    usage = {"early": np.array([9, 9, 1, 1]), "late": np.array([1, 1, 9, 9])}
    axes = mj.plot.memes(history({"meme_evaluations": usage}), Figure().add_subplot(), bins=8)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["early", "late"]
    early = axes.collections[0].get_paths()[0]
    assert early.contains_points([(12, 0.85), (12, 0.95), (38, 0.05), (38, 0.15)]).tolist() == [True, False] * 2
    with pytest.raises(ValueError, match="no memes"):
        mj.plot.memes(history({}))


def test_cluster_joins_only_neighbours():
    axes = mj.plot.cluster([0, 0, 0, 1.1, 0, 0, 2.2, 0, 0], Figure().add_subplot(projection="3d"))
    assert len(axes.lines) == 2


def test_a_program_is_drawn_with_each_node_above_its_arguments_and_names_as_text():
    space = mj.Programs([r"$\cost$", "x"])
    figure = Figure()
    axes = mj.plot.program(space.parse(r"sin(`$\cost$`) * (x + 2.5)"), figure.add_subplot())
    figure.draw_without_rendering()
    places = {text.get_text(): text.get_position() for text in axes.texts}
    assert places == {r"$\cost$": (0, -2), "sin": (0, -1), "x": (1, -2), "2.5": (2, -2), "+": (1.5, -1), "*": (0.75, 0)}


def test_the_prototype_has_a_band_for_each_node_split_by_its_probabilities():
    shares = np.tile([0.1, 0.2, 0.7], (4, 3, 1))
    axes = mj.plot.prototype(history({"probabilities": shares}), mj.Programs(1, ["add"]), Figure().add_subplot())
    heights = [np.ptp(band.get_paths()[0].vertices[:, 1]) for band in axes.collections]
    np.testing.assert_allclose(heights, 0.9 * shares[0].ravel())
    assert [label.get_text() for label in axes.get_yticklabels()] == ["root", "root.0", "root.1"]


def test_each_life_of_a_species_is_a_bar():
    alive = np.array([[1, 0], [1, 1], [1, 0], [1, 1]], bool)
    bars = mj.plot.species(history({"alive": alive}), Figure().add_subplot()).patches
    assert [(bar.get_center()[1], bar.get_x(), bar.get_width()) for bar in bars] == [
        (0, 0, 40),
        (1, 10, 10),
        (1, 30, 10),
    ]


def test_groups_are_blocks_and_lone_variables_the_diagonal():
    result = types.SimpleNamespace(algorithm=mj.Cooperative(groups=[[0, 3], [1, 2]], separable=1))
    shown = mj.plot.groups(result, Figure().add_subplot()).images[0].get_array()
    np.testing.assert_array_equal(shown, [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def test_the_spirals_regions_follow_the_network():
    x = {"units": np.zeros((1, 3)), "alive": np.zeros(1), "output": np.array([0, 1.0, 0, 0])}
    shown = mj.plot.spirals(x, Figure().add_subplot()).images[0].get_array()
    assert shown[:, 125:].all() and not shown[:, :125].any()


def test_models_stacks_the_weights():
    weights = {"first": np.array([0.8, 0.8, 0.2, 0.2]), "second": np.array([0.2, 0.2, 0.8, 0.8])}
    axes = mj.plot.models(history({"model_weights": weights}), Figure().add_subplot())
    first = axes.collections[0].get_paths()[0]
    assert first.contains_points([(15, 0.75), (15, 0.85), (35, 0.15), (35, 0.25)]).tolist() == [True, False] * 2
    with pytest.raises(ValueError, match="no surrogates"):
        mj.plot.models(history({}))
