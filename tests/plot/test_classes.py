"""The plots of a classifier count and rank as the definitions say."""

import numpy as np
import pytest
from drawing import once, plot, texts
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest


@once
@pytest.mark.parametrize(
    ("y", "predicted", "classes"),
    [
        ([0, 1, 1, 1], [0, 0, 1, 1], ["0", "1"]),
        ([-1, 1, 1, 1], [[-1.0], [-1.0], [1.0], [1.0]], ["-1", "1"]),
        ([False, True, True, True], [0.1, 0.4, 0.6, 1], ["False", "True"]),
        (list("abbb"), np.array(list("aabb"), object), ["a", "b"]),
        (list("abbb"), [[0.9, 0.1], [0.6, 0.4], [0.2, 0.8], [0, 1]], ["a", "b"]),
        ([1, 2, 2, 2], np.eye(2)[[0, 0, 1, 1]], ["1", "2"]),
        (np.eye(2)[[0, 1, 1, 1]], np.eye(2)[[0, 0, 1, 1]], ["0", "1"]),
    ],
)
def test_confusion_counts_every_kind_of_label(y, predicted, classes):
    ax = plot.confusion(y, predicted)
    assert_array_equal(ax.images[0].get_array(), [[1, 0], [1, 2]])
    assert texts(ax.texts) == ["1", "0", "1", "2"]
    assert texts(ax.get_xticklabels()) == texts(ax.get_yticklabels()) == classes
    assert ax.get_title() == "75.0% correct"


def test_confusion_keeps_a_class_that_no_target_has(backend):
    ax = plot.confusion(backend.asarray([0, 2]), backend.asarray(np.eye(3)[[1, 2]]))
    assert_array_equal(ax.images[0].get_array(), [[0, 1, 0], [0, 0, 0], [0, 0, 1]])


@once
def test_many_classes_get_colours_and_fewer_labels():
    labels = np.arange(200, dtype="uint8")
    ax = plot.confusion(labels, labels)
    assert_array_equal(ax.images[0].get_array(), np.eye(200))
    assert (len(ax.texts), len(ax.get_xticks())) == (0, 20)


@once
def test_recall_is_beside_the_rows_and_precision_over_the_columns():
    right, top = plot.confusion(list("aaabbc"), list("aabbbb")).child_axes
    assert texts(right.get_yticklabels()) == ["67%", "100%", "0%"]
    assert texts(top.get_xticklabels()) == ["100%", "50%", "none"]


@once
@pytest.mark.parametrize("y", [["b", None, "c ", np.nan], [2, np.nan, 3, np.nan]])
def test_unknown_labels_are_left_out_and_classes_name_the_columns(y):
    classes = list("abc") if "b" in y else [1, 2, 3]
    y = np.array(y, dtype=object)
    ax = plot.confusion(y, np.eye(3)[[1, 0, 2, 0]], classes=classes)
    assert_array_equal(ax.images[0].get_array(), np.diag([0, 1, 1]))


def test_the_area_is_the_chance_that_a_member_outscores_another_row(backend, rng):
    y = rng.integers(3, size=200)
    scores = (np.eye(3)[y] + rng.normal(size=(200, 3))).round(0)  # There are many ties.
    ax = plot.roc(backend.asarray(y), backend.asarray(scores), label="new")
    for k, entry in enumerate(texts(ax.get_legend().texts)):
        lead = scores[y == k, k][:, None] - scores[y != k, k]
        assert entry == f"new, class {k}: AUC {np.mean(lead > 0) + np.mean(lead == 0) / 2:.3f}"
    assert k == 2


@once
def test_of_two_classes_the_second_is_drawn_unless_they_can_occur_together():
    scores = np.array([[0.9, 0.1], [0.4, 0.6], [0.6, 0.4], [0.2, 0.8]])
    for predicted in scores, scores[:, 1], np.log(scores):
        curve, _ = plot.roc(list("aabb"), predicted).lines
        assert curve.get_xydata().tolist() == [[0, 0], [0, 0.5], [0.5, 0.5], [0.5, 1], [1, 1]]
    assert len(plot.roc([[1, 0], [0, 0], [1, 1], [0, 1]], scores).get_legend().texts) == 2


@once
def test_calibration_gives_each_bins_frequency_and_interval():
    ax = plot.calibration([0, 0, 0, 1, 1, 1, 0], [0.1, 0.2, 0.2, 0.3, 1, 0.9, 0.8], bins=2)
    assert_allclose(ax.lines[0].get_xydata(), [[0.2, 1 / 4], [0.9, 2 / 3]])
    expected = [binomtest(*counts).proportion_ci(method="wilson") for counts in ((1, 4), (2, 3))]
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], expected, atol=1e-4)


@once
def test_confusion_refuses_several_labels():
    with pytest.raises(ValueError, match=r"one label at a time"):
        plot.confusion([[True, True], [False, True]], [[0.9, 0.8], [0.1, 0.7]])
