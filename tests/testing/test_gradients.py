import pickle
import subprocess
import sys

import numpy as np
import pytest

import layerkit as lk
from benchmarks.planted_bugs import BUGS, RIGHT, dense, example, faulty, one_element
from layerkit import layers, losses
from layerkit.testing import GradientError, KinkError, check_gradients
from tests.samples import Gain, blobs, classifier

X = np.random.default_rng(0).normal(size=(6, 8))


def custom(forward, backward):
    """A layer from two functions, of x and of (x, dy)."""

    class Custom(layers.Layer):
        def forward(self, x, training=False):
            self.x = x
            return forward(x)

        def backward(self, dy):
            return backward(self.x, dy)

    return Custom()


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    for seed in range(3):
        with pytest.raises(GradientError, match=r"the gradient for .* is (wrong|nan)"):
            check_gradients(*example(BUGS[name], seed), seed=seed)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_layer_passes(name):
    for seed in range(3):
        assert "x" in check_gradients(*example(RIGHT[name], seed), seed=seed).checked


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wrong sign", "for x is wrong.*48 of 48.*the sign is wrong"),
        ("factor of 2", "for kernel.*2 times the right value"),
        ("0.1% slip", "1.001 times"),
        ("transposed kernel gradient", "transposed"),
        ("mean for sum", "for bias.*1/6 .*mean where a sum"),
        ("bias left out", "zero everywhere"),
        ("one element 1% off", r"1 of 64 elements differ. The worst is \[2, 5\]"),
    ],
)
def test_the_report_names_the_pattern(name, message):
    with pytest.raises(GradientError, match=f"(?s){message}") as caught:
        check_gradients(*example(BUGS[name], 0))
    assert len(str(caught.value).splitlines()) <= 6


def test_one_wrong_element_of_a_large_array_is_found():
    layer = faulty(layers.Dense, 100, weight="kernel", grad=one_element)()
    with pytest.raises(GradientError, match=r"\(of 10000\) differ. The worst is \[33, 33\]"):
        check_gradients(layer, np.random.default_rng(0).normal(size=(4, 100)))


class Overwriting(Gain):
    def backward(self, dy):
        self.gain.grad = (dy * self.x).sum(axis=0)
        return dy * self.gain.value


@pytest.mark.parametrize("uses", [0, 1, 2])
def test_overwriting_is_told_from_accumulating(uses):
    layer = Overwriting()
    with pytest.raises(GradientError, match="gain is overwritten instead of accumulated"):
        check_gradients(lk.Sequential([layer] * uses) if uses else layer, X)


@pytest.mark.parametrize("y", [None, np.ones((6, 1))])
def test_a_model_is_narrowed_to_its_first_wrong_layer(y):
    first, second = dense(dx=lambda g, *_: -g)(), dense(dx=lambda g, *_: 3 * g)()
    inner = lk.Sequential([layers.Dropout(0.2), first])
    model = lk.Sequential([layers.Dense(8), inner, second, layers.Dense(1), losses.Huber()])
    with pytest.raises(GradientError, match=f"(?s)^FaultyDense '{first.name}'.*sign.*{model.name}"):
        check_gradients(model, X, y)


def test_a_wrong_loss_is_blamed_alone_and_in_a_model():
    loss = faulty(losses.MeanSquaredError, dx=lambda g, *_: g / 2)()
    for target in loss, lk.Sequential([layers.Dense(8), loss]):
        with pytest.raises(GradientError, match=r"(?s)^FaultyMean.*y_pred.*0\.5 times"):
            check_gradients(target, X, X[::-1])


def test_a_wrong_regularizer_is_found_by_its_weight():
    class Halved(lk.regularizers.L2):
        def gradient(self, weight):
            return self.l2 * weight

    model = lk.Sequential([layers.Dense(8, kernel_regularizer=Halved(), name="a"), losses.Huber()])
    with pytest.raises(GradientError, match=r"for a\.kernel is wrong"):
        check_gradients(model, X, X)


def test_a_fault_in_inference_only_is_found():
    layer = faulty(layers.Dropout, 0.5, dx=lambda g, own, dy: 2 * g if own.mask is None else g)()
    check_gradients(layer, X, training=True)
    with pytest.raises(GradientError, match="training=False"):
        check_gradients(layer, X)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (np.copy, lambda x, dy: dy.T, r"shape \(8, 6\), not \(6, 8\).*transposed"),
        (np.copy, lambda x, dy: None, "NoneType, not an array"),
        (np.copy, lambda x, dy: dy.astype("float32"), "for x is float32"),
        (lambda x: x.astype("float32"), lambda x, dy: dy, "forward is float32"),
        (np.log, lambda x, dy: dy / x, "forward returns NaN"),
        (lambda x: x * np.random.default_rng().random(), lambda x, dy: dy, "different results"),
        (lambda x: x + 1e-3 * np.sin(1e15 * x), lambda x, dy: dy, "too little"),
    ],
)
def test_other_faults_are_named(forward, backward, message):
    with pytest.raises(GradientError, match=message):
        check_gradients(custom(forward, backward), X)


def test_a_backward_pass_that_takes_the_step_itself_is_named():
    class Hasty(layers.Dense):
        def backward(self, dy):
            self.bias.value -= 0.01 * dy.sum(axis=0)
            return dy @ self.kernel.value.T

    with pytest.raises(GradientError, match="backward changes the value of bias"):
        check_gradients(Hasty(2), X)


def test_a_loss_that_averages_over_the_batch_is_named():
    class Averaged(lk.losses.MeanSquaredError):
        backward = lk.losses.MeanSquaredError.backward

        def forward(self, y_true, y_pred):
            return super().forward(y_true, y_pred).mean()

    with pytest.raises(GradientError, match="one loss for each example"):
        check_gradients(Averaged(), X, 2 * X)


def test_kinks_are_counted_and_do_not_hide_a_bug():
    x = X.round()
    assert check_gradients(layers.ReLU(), X).kinks == 0
    assert check_gradients(layers.ReLU(), x).kinks == np.count_nonzero(x == 0) > 0
    with pytest.raises(GradientError, match=r"1\.001 times"):
        check_gradients(faulty(layers.ReLU, dx=lambda g, *_: 1.001 * g)(), x)
    with pytest.raises(KinkError, match="48 of 48 outputs lie on a kink"):
        check_gradients(layers.ReLU(), 0 * x)


def test_kinks_that_cancel_are_no_alarm():
    stack = [layers.LeakyReLU(), layers.Rescaling(-1), layers.LeakyReLU()]
    with pytest.raises(KinkError):
        check_gradients(lk.Sequential(stack), X.round())


def test_the_edge_of_a_domain_is_no_alarm():
    root = custom(np.sqrt, lambda x, dy: 0.5 * dy / np.sqrt(x))
    assert check_gradients(root, [[1e-14, 1e-6, 1.0]]).checked == ("x",)


def test_a_layers_own_generator_is_rewound():
    class Noisy(layers.Layer):
        def build(self, input_shape):
            self.rng = np.random.default_rng()

        def forward(self, x, training=False):
            self.noise = self.rng.random(x.shape)
            return x * self.noise

        def backward(self, dy):
            return dy * self.noise

    assert check_gradients(Noisy(), X).checked == ("x",)


def test_indices_and_frozen_weights_are_left_out():
    frozen = layers.Dense(2, trainable=False)
    model = lk.Sequential([layers.Embedding(3, 2, name="table"), frozen])
    assert check_gradients(model, [[0, 2], [2, 2]]).checked == ("table.embeddings",)


def test_nothing_of_the_users_changes():
    model, (x, y) = classifier(layers.BatchNormalization(), layers.Dropout(0.5)), blobs(8)
    model.fit(x, y, verbose=0)
    unbuilt = layers.Dense(2)

    def state():
        return pickle.dumps((model, x, y, lk.core.random.generator()))

    before = state()
    check_gradients(model, x, y)
    check_gradients(unbuilt, x)
    assert state() == before
    assert not unbuilt.built


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((layers.ReLU, X), "instance"),
        ((losses.Huber(), X), "needs targets"),
        ((layers.ReLU(), X, X), "leave out y"),
        ((layers.ReLU(), X * np.inf), "x"),
        ((layers.Embedding(3, 2), [[0.5, 7]]), "indices"),
        ((lk.Sequential([layers.Dense(8)]), X, X), "compile"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_gradients(*arguments)


def test_only_numpy_is_needed():
    script = """if True:
        import sys
        sys.modules.update(hypothesis=None, pytest=None, llvmlite=None)
        import layerkit as lk
        print(lk.testing.check_gradients(lk.layers.Dense(2), [[1, 2]]).checked, flush=True)
        lk.testing.check_layer
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "kernel" in done.stdout
    assert "'testing' extra" in done.stderr
