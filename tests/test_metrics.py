import numpy as np
import pytest
from sklearn import metrics as reference

from layerkit import metrics

rng = np.random.default_rng(0)
WEIGHT = rng.uniform(0.5, 2, 400)
YES = rng.integers(2, size=400)
CHANCE = np.clip(0.3 * YES + rng.uniform(0, 0.7, 400), 0, 1)
LABELS, SCORES = rng.integers(4, size=400), rng.normal(size=(400, 4))
TARGETS = SCORES + rng.normal(size=(400, 4)) + 3


@pytest.mark.parametrize(
    ("metric", "y_true", "y_pred", "score", "decisions"),
    [
        (metrics.BinaryAccuracy(), YES, CHANCE, reference.accuracy_score, CHANCE > 0.5),
        (metrics.Precision(), YES, CHANCE, reference.precision_score, CHANCE > 0.5),
        (metrics.Recall(0.6), YES, CHANCE, reference.recall_score, CHANCE > 0.6),
        (metrics.CategoricalAccuracy(), LABELS, SCORES, reference.accuracy_score, SCORES.argmax(1)),
        (
            metrics.TopKCategoricalAccuracy(2),
            LABELS,
            SCORES,
            reference.top_k_accuracy_score,
            SCORES,
        ),
        (metrics.MeanAbsoluteError(), TARGETS, SCORES, reference.mean_absolute_error, SCORES),
        (metrics.RootMeanSquaredError(), YES, CHANCE, reference.root_mean_squared_error, CHANCE),
        (metrics.R2Score(), TARGETS, SCORES, reference.r2_score, SCORES),
    ],
)
def test_agrees_with_scikit_learn(metric, y_true, y_pred, score, decisions):
    expected = score(y_true, decisions, sample_weight=WEIGHT)
    assert metric(y_true, y_pred, WEIGHT) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("curve", "score"),
    [("ROC", reference.roc_auc_score), ("PR", reference.average_precision_score)],
)
def test_auc_is_close_to_the_exact_area(curve, score):
    assert metrics.AUC(curve=curve)(YES, CHANCE) == pytest.approx(score(YES, CHANCE), abs=2e-3)


def test_an_output_of_zeros_scores_no_better_than_chance():
    one_hot, zeros = np.eye(3), np.zeros((3, 3))
    assert metrics.CategoricalAccuracy()(one_hot, zeros) == pytest.approx(1 / 3)
    assert metrics.TopKCategoricalAccuracy(2)(one_hot, zeros) == pytest.approx(2 / 3)


def test_empty_denominators_give_zero():
    assert metrics.Precision()([1, 0], [0.1, 0.2]) == 0
    assert metrics.R2Score()([0.1, 0.1, 0.1], [1, 2, 3]) == 0
