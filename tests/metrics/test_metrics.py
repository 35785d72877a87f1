import functools

import numpy as np
import pytest
from sklearn import metrics as reference

import layerkit as lk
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


AREAS = {"ROC": reference.roc_auc_score, "PR": reference.average_precision_score}
PLACES = {
    "spread": lambda scores: scores,
    "tiny": lambda scores: 0.001 + 0.003 * scores,
    "vanishing": lambda scores: 1e-30 * scores,
    "huddled": lambda scores: 0.5 + 1e-4 * scores,
    "near one": lambda scores: 1 - 1e-4 * (1 - scores),
    "tied": lambda scores: np.round(4 * scores) / 4,
    "beyond one": lambda scores: 100 * scores - 20,
}


@pytest.mark.parametrize("curve", AREAS)
@pytest.mark.parametrize("place", PLACES)
def test_auc_is_exact_wherever_the_scores_lie(curve, place):
    scores = PLACES[place](CHANCE)
    expected = AREAS[curve](YES, scores, sample_weight=WEIGHT)
    assert metrics.AUC(curve=curve)(YES, scores, WEIGHT) == pytest.approx(expected)


def scoring(activation, loss, units, engine, **options):
    """A model whose outputs are its inputs, after the activation."""
    dense = lk.layers.Dense(units, activation, kernel_initializer="identity")
    model = lk.Sequential([lk.Input((units,)), lk.layers.Rescaling(1.0), dense])
    model.compile(lk.optimizers.SGD(0.0), loss, engine=engine, **options)
    return model


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("order", ["random", "rising"])
@pytest.mark.parametrize("positives", [0.5, 0.002])
def test_auc_of_many_rows_stays_near_the_exact_area(place, order, positives, engine):
    generator = np.random.default_rng(1)
    y = generator.random(100_000) < positives
    x = PLACES[place](1 / (1 + np.exp(2 - 3 * y - generator.normal(size=len(y)))))
    rows = np.argsort(x) if order == "rising" else np.arange(len(y))
    x, y = x[rows].astype(np.float32), y[rows]
    both = [metrics.AUC(curve=curve, name=curve) for curve in AREAS]
    model = scoring(None, "mse", 1, engine, metrics=both)
    logs = model.evaluate(x, y, 4096, verbose=0, return_dict=True)
    for curve, area in AREAS.items():
        assert logs[curve] == pytest.approx(area(y, x), abs=0.003)


def test_auc_is_logged_for_each_epoch_of_training_and_validation(engine):
    loss = lk.losses.BinaryCrossentropy(from_logits=True)
    model = scoring(None, loss, 1, engine, weighted_metrics=["auc"], metrics=["accuracy"])
    x = (20 + CHANCE).astype(np.float32)  # as probabilities, all would be 1
    options = {"validation_data": (x, YES), "validation_freq": 5, "sample_weight": WEIGHT}
    logs = model.fit(x, YES, 48, epochs=10, verbose=0, **options).history
    expected = reference.roc_auc_score(YES, x, sample_weight=WEIGHT)
    assert logs["auc"] == pytest.approx([expected] * 10)
    assert logs["val_auc"] == pytest.approx([reference.roc_auc_score(YES, x)] * 2)


@pytest.mark.parametrize(
    ("activation", "loss", "one_hot"),
    [
        ("softmax", "categorical_crossentropy", True),
        ("softmax", "sparse_categorical_crossentropy", False),
        ("softmax", "binary_crossentropy", True),
        ("softmax", "mse", True),
        (None, lk.losses.SparseCategoricalCrossentropy(from_logits=True), False),
    ],
)
def test_of_two_classes_the_second_is_the_positive(activation, loss, one_hot, engine):
    names = ["precision", "recall", "auc", "true_positives"]
    model = scoring(activation, loss, 2, engine, metrics=names)
    offset = SCORES[:, 0]  # which a softmax ignores
    x, y = np.column_stack([offset, offset + CHANCE - 0.6]), np.eye(2)[YES] if one_hot else YES
    said = CHANCE > 0.6
    expected = [reference.precision_score(YES, said), reference.recall_score(YES, said)]
    expected += [reference.roc_auc_score(YES, CHANCE), (said & YES).sum()]
    assert model.evaluate(x, y, verbose=0)[1:] == pytest.approx(expected, abs=1e-4)


def test_a_constant_answer_finds_no_positive_of_two_classes():
    labels, constant = (np.arange(100) < 5).astype(int), np.tile([0.95, 0.05], (100, 1))
    for y in labels, np.eye(2)[labels]:
        assert (metrics.Recall()(y, constant), metrics.AUC()(y, constant)) == (0, 0.5)


def test_two_independent_labels_both_count(engine):
    model = scoring("sigmoid", "bce", 2, engine, metrics=["recall"])
    assert model.evaluate([[3, -3], [3, 3]], [[1, 1], [1, 1]], verbose=0)[1] == 0.75


def test_any_callable_is_a_metric(engine):
    def within(y_true, y_pred, margin):
        return abs(y_true - y_pred) < margin

    model = scoring(None, "mse", 1, engine, metrics=[functools.partial(within, margin=1)])
    assert model.evaluate([0, 5], [0, 0], verbose=0, return_dict=True)["within"] == 0.5


def test_an_output_of_zeros_scores_no_better_than_chance():
    one_hot, zeros = np.eye(3), np.zeros((3, 3))
    assert metrics.CategoricalAccuracy()(one_hot, zeros) == pytest.approx(1 / 3)
    assert metrics.TopKCategoricalAccuracy(2)(one_hot, zeros) == pytest.approx(2 / 3)


def test_empty_denominators_give_zero():
    assert metrics.Precision()([1, 0], [0.1, 0.2]) == 0
    assert metrics.R2Score()([0.1, 0.1, 0.1], [1, 2, 3]) == 0
