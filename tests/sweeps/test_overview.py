import itertools

import numpy as np
import pytest
from scipy import stats

from otce.sweeps.figures import Result, sweep_figures
from otce.sweeps.overview import Setting, export_overview


def grid(headline, **values):
    """A result for each combination of the values, whose `headline` is a function of them."""
    labels = [dict(zip(values, one, strict=True)) for one in itertools.product(*values.values())]
    return [Result({key: str(value) for key, value in label.items()}, headline(**label)) for label in labels]


def means(axis):
    return [line.lines[0].get_ydata().astype(float) for line in axis.containers]


def texts(labels):
    return [label.get_text() for label in labels]


def test_seeds_are_averaged_with_students_interval_in_the_order_of_the_values():
    results = grid(lambda rate, seed: {"pearson/otce": 0.1 * seed + rate / 100, "rows": 9}, rate=[10, 2], seed=range(3))
    ((key, draw),) = sweep_figures(results).items()
    (axis,) = draw().axes
    assert key == axis.get_xlabel() == "rate"
    np.testing.assert_allclose(means(axis), [[0.12, 0.2]])
    bar = axis.containers[0].lines[2][0].get_segments()[0]
    np.testing.assert_allclose(bar[:, 1], stats.ttest_1samp([0.02, 0.12, 0.22], 0).confidence_interval())


@pytest.mark.parametrize(
    ("values", "scale", "ticks"),
    [
        ([1, 2, 5], "linear", ["1", "2", "5"]),
        ([0.1, 1e-3, 10.0], "log", ["0.001", "0.1", "10"]),
        ([0, 0.01, 1], "symlog", ["0", "0.01", "1"]),
        ([None, 10, 5], "linear", ["5", "10", "None"]),
        (["lenet", "$conv4$"], "linear", ["lenet", "$conv4$"]),
    ],
)
def test_the_axis_suits_the_values(values, scale, ticks):
    (axis,) = sweep_figures(grid(lambda key: {"test_accuracy": 0.5}, key=values))["key"]().axes
    assert (axis.get_xscale(), texts(axis.get_xticklabels())) == (scale, ticks)


def test_a_second_key_gives_the_lines_and_is_never_averaged_over():
    def headline(shots, ways):
        return {"accuracy/lenet/finetune": shots / 10 + ways / 100, "accuracy/lenet/mine": 0.5}

    figures = sweep_figures(grid(headline, shots=[1, 5], ways=[3, 5]))
    assert list(figures) == ["shots", "ways"]
    figure = figures["shots"]()
    assert [axis.get_title() for axis in figure.axes] == ["Plain finetune", "mine"]
    assert texts(figure.legends[0].get_texts()) == ["ways=3", "ways=5"]
    np.testing.assert_allclose(means(figure.axes[0]), [[0.13, 0.53], [0.15, 0.55]])


def test_seeds_alone_stand_beside_their_mean():
    (axis,) = sweep_figures(grid(lambda seed: {"predicted_accuracy": seed / 10}, seed=[2, 4]))["seed"]().axes
    assert texts(axis.get_xticklabels()) == ["2", "4", "Mean"]
    np.testing.assert_allclose(means(axis), [[0.2, 0.4, 0.3]])


def test_undefined_figures_leave_gaps_and_keys_that_change_together_share_a_figure():
    results = [
        Result({"a": "1", "b": "x"}, {"pearson/otce": None, "pearson/leep": None}),
        Result({"a": "2", "b": "y"}, {"pearson/otce": 0.5, "pearson/leep": None}),
    ]
    ((key, draw),) = sweep_figures(results).items()
    assert key == "a"
    np.testing.assert_allclose(means(draw().axes[0]), [[np.nan, 0.5], [np.nan, np.nan]])
    assert not sweep_figures(results[:1])
    assert not sweep_figures(grid(lambda a: {"test_accuracy": None}, a=[1, 2]))


def test_runs_over_other_sources_are_not_averaged():
    results = [Result({"seed": str(seed)}, {"accuracy": seed / 10}, scope) for seed, scope in enumerate("AAB")]
    (axis,) = sweep_figures(results)["seed"]().axes
    np.testing.assert_allclose([line[-1] for line in means(axis)], [0.05, 0.2])


@pytest.mark.parametrize("debug", [None, "fast"])
def test_the_page_shows_the_plot_and_warns_of_debug_runs(debug, tmp_path):
    settings = [Setting({"a/b": value}, tmp_path / value, 1, [], {"test_accuracy": 0.5}) for value in "12"]
    export_overview(settings, [], {"debug": debug}, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert sorted(path.name for path in tmp_path.glob("figures/*")) == ["sweep_a_b.pdf", "sweep_a_b.png"]
    assert page.count("data:image/png") == 1
    assert ("mean nothing" in page) == bool(debug)
