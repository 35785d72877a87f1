"""Convolution, pooling and padding: ties, free axes, gradients for users, and bad input."""

import numpy as np
import pytest

import layerkit as lk
from layerkit import layers as L


def model_of(shape, *stack, engine="numpy"):
    lk.utils.set_random_seed(0)
    model = lk.Sequential([lk.Input(shape), *stack], dtype="float64")
    model.compile(lk.optimizers.SGD(0.05), "mse", engine=engine)
    return model


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: L.MaxPooling1D(2), [1, 0, 1, 0, 0]),
        (lambda: L.MaxPooling1D(3, 1), [1, 1, 1, 0, 0]),
        (lambda: L.MaxPooling1D(3, 1, "same"), [2, 1, 1, 1, 0]),
        (L.GlobalMaxPooling1D, [1, 0, 0, 0, 0]),
        (lambda: L.MaxPooling2D(2), [[1, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]),
        (lambda: L.MaxPooling2D(3, 2, "same"), [[1, 0, 1, 0], [1, 0, 1, 0], [0, 0, 0, 0]]),
        (L.GlobalMaxPooling2D, [[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]),
    ],
)
def test_the_first_of_tied_elements_gets_the_whole_gradient(make, expected, engine):
    # Negative values would lose to a padding of zeros.
    x = np.ones((2, *np.shape(expected), 3)) * [-1, 0, 2]
    model = model_of(x.shape[1:], make(), engine=engine)
    gradient = model.input_gradients(x)
    assert model.engine == engine
    np.testing.assert_array_equal(gradient, np.broadcast_to(np.expand_dims(expected, -1), x.shape))


def test_a_tie_among_some_elements_passes_over_the_smaller_ones(engine):
    x = np.reshape([[0.0, 5.0], [5.0, 5.0]], (1, 2, 2, 1))
    gradient = model_of((2, 2, 1), L.MaxPooling2D(), engine=engine).input_gradients(x)
    assert gradient.ravel().tolist() == [0, 1, 0, 0]


def test_a_causal_step_sees_no_later_one(engine):
    conv = L.Conv1D(2, 3, padding="causal", dilation_rate=2)
    model, x = model_of((9, 1), conv, engine=engine), normal(1, 9, 1)
    moved = model.predict(x + np.eye(9)[3, :, None]) != model.predict(x)
    assert np.flatnonzero(moved.any(axis=(0, 2))).tolist() == [3, 5, 7]


STACKS = {
    "1D": lambda: [
        L.ZeroPadding1D((2, 1)),
        L.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="tanh"),
        L.MaxPooling1D(3, 2, "same"),
        L.Conv1D(2, 2, strides=2, padding="same"),
        L.AveragePooling1D(2, 1, "same"),
        L.GlobalMaxPooling1D(),
    ],
    "2D": lambda: [
        L.Conv2D(3, (2, 3), strides=(2, 1), padding="same", activation="tanh"),
        L.ZeroPadding2D(((1, 2), (0, 1))),
        L.AveragePooling2D(2, 1, "same"),
        L.Conv2D(2, 2, dilation_rate=(2, 1)),
        L.MaxPooling2D(2),
        L.GlobalAveragePooling2D(),
    ],
}
SPACES = {"1D": [(11,), (4,)], "2D": [(7, 5), (3, 8)]}


@pytest.mark.parametrize("name", STACKS)
def test_free_axes_act_like_fixed_ones_of_each_size(name, engine):
    free = model_of((*[None] * len(SPACES[name][0]), 1), *STACKS[name](), engine=engine)
    for space in SPACES[name]:
        x, y = normal(3, *space, 1), normal(3, 2)
        fixed = model_of(x.shape[1:], *STACKS[name]())
        fixed.set_weights(free.get_weights())
        for model in free, fixed:
            model.train_on_batch(x, y)
        np.testing.assert_allclose(free.predict(x), fixed.predict(x), rtol=1e-10)
        assert free.engine == engine


@pytest.mark.parametrize(
    ("make", "shape", "expected"),
    [
        (lambda: L.Conv2D(4, 3, strides=2), (None, 9, 1), (None, 4, 4)),
        (lambda: L.Conv1D(4, 3, dilation_rate=64), (None, 1), (None, 4)),
        (lambda: L.Conv1D(4, 3, strides=160, padding="same"), (None, 1), (None, 4)),
        (lambda: L.MaxPooling1D(100), (None, 2), (None, 2)),
        (lambda: L.AveragePooling2D((50, 2)), (None, 9, 2), (None, 4, 2)),
    ],
)
def test_a_free_axis_stays_free_under_any_window(make, shape, expected):
    assert make()(lk.Input(shape)).shape == (None, *expected)


@pytest.mark.parametrize("name", STACKS)
def test_gradients_for_users_match_finite_differences(name, engine):
    x, y = normal(3, *SPACES[name][0], 1), normal(3, 2)
    model, reference = (model_of(x.shape[1:], *STACKS[name](), engine=e) for e in (engine, "numpy"))
    lk.testing.check_gradients(reference, x, y)

    each = model.gradients(x, y, per_example=True)
    assert model.engine == engine
    for row in range(len(x)):
        for found, expected in zip(each, reference.gradients(x[[row]], y[[row]]), strict=True):
            np.testing.assert_allclose(found[row], expected, rtol=1e-9, atol=1e-13)

    direction = np.random.default_rng(0).normal(size=x.shape)
    above, below = (reference.evaluate(x + h * direction, y, verbose=0) for h in (1e-6, -1e-6))
    slope = np.sum(model.input_gradients(x, y) * direction)
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.Conv2D(0, 3), "filters"),
        (lambda: L.Conv2D(2, 0), "kernel_size"),
        (lambda: L.Conv2D(2, 2.5), "kernel_size"),
        (lambda: L.Conv2D(2, (3, 3, 3)), "kernel_size.*one number or 2"),
        (lambda: L.Conv1D(2, 3, strides=-1), "strides"),
        (lambda: L.Conv1D(2, 3, "relu"), "strides"),
        (lambda: L.Conv1D(2, 3, dilation_rate=0), "dilation_rate"),
        (lambda: L.Conv2D(2, 3, padding="causal"), "padding.*'same'"),
        (lambda: L.Conv2D(2, 3, padding=1), "padding.*'same'"),
        (lambda: L.Conv2D(2, 3, groups=2), "groups"),
        (lambda: L.Conv2D(2, 3, data_format="channels_first"), "data_format"),
        (lambda: L.MaxPooling2D(0), "pool_size"),
        (lambda: L.MaxPooling1D(2, 0), "strides"),
        (lambda: L.AveragePooling1D(2, padding="causal"), "padding.*'same'"),
        (lambda: L.MaxPooling2D(2, padding=None), "padding.*'same'"),
        (lambda: L.GlobalMaxPooling2D("channels_first"), "data_format"),
        (lambda: L.ZeroPadding1D(-1), "padding"),
        (lambda: L.ZeroPadding2D((1, 2, 3)), "padding.*2 entries"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: L.Conv2D(2, 3), (28, 28), r"\(batch, height, width, channels\)"),
        (lambda: L.Conv1D(2, 3), (28,), r"\(batch, steps, channels\)"),
        (lambda: L.Conv1D(2, 3), (9, None), "channels"),
        (lambda: L.Conv2D(2, 3, dilation_rate=2), (4, 9, 1), r"\(5, 5\) does not fit in \(4, 9\)"),
        (lambda: L.MaxPooling1D(4), (3, 1), "does not fit"),
        (L.MaxPooling2D, (8, 1), r"height, width, channels\), not \(None, 8, 1\)"),
        (L.AveragePooling2D, (8, 3), r"height, width, channels\), not \(None, 8, 3\)"),
        (L.GlobalAveragePooling1D, (8, 8, 1), "steps, channels"),
        (L.ZeroPadding2D, (8, 1), "height, width, channels"),
    ],
)
def test_a_bad_shape_is_explained(make, shape, message):
    with pytest.raises(ValueError, match=message):
        make()(lk.Input(shape))


@pytest.mark.parametrize(("built", "given"), [(3, 1), (1, 3)])
def test_a_convolution_refuses_other_channels(built, given):
    conv = L.Conv1D(2, 3)
    conv(np.ones((1, 5, built), np.float32))
    with pytest.raises(ValueError, match="shape"):
        conv(np.ones((1, 5, given), np.float32))


def test_data_too_short_for_a_window_is_refused(engine):
    model = model_of((None, 1), L.Conv1D(2, 5), engine=engine)
    with pytest.raises(ValueError, match="does not fit"):
        model.predict(np.ones((2, 4, 1)))
