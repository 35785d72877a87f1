"""What a failed check says: the verdict on each array, and hints that are never false."""

import re
import sys

import numpy as np
import pytest

import layerkit as lk
from benchmarks.planted_bugs import faulty
from layerkit import layers
from layerkit.testing import GradientError, check_gradients

X = np.random.default_rng(0).normal(size=(6, 8))
SEQUENCES = np.random.default_rng(1).normal(size=(3, 5, 3))
UNITS = 4
SLIPS = {-1: "has the wrong sign", 2: "is 2 times", 0.5: "is 0.5 times", 0: "is zero"}


def failure(layer, x, y=None):
    with pytest.raises(GradientError) as caught:
        check_gradients(layer, x, y)
    return str(caught.value)


def hints(layer, x):
    """Return each wrong array's hint, which may be empty."""
    _, *pieces = re.split(r"he gradient for (\S+) is ", failure(layer, x))
    found = ("".join(re.findall("Hint: (.*)", text)) for text in pieces[1::2])
    return dict(zip(pieces[::2], found, strict=True))


def scaled(where, factor):
    def slip(gradient, *_):
        gradient = gradient.copy()
        gradient[where] *= factor
        return gradient

    return slip


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


class Recurrent(layers.Layer):
    """`slip` names a mistake in `backward`, and `factors` scales each gate where it applies."""

    gates = 1

    def __init__(self, slip=None, gate=0, factor=1, units=UNITS):
        super().__init__()
        self.slip, self.units = slip, units
        self.factors = [factor if i == gate else 1 for i in range(self.gates)]

    def build(self, input_shape):
        width = self.gates * self.units
        self.kernel = self.add_weight(shape=(input_shape[-1], width), name="kernel")
        self.recurrent = self.add_weight(shape=(self.units, width), name="recurrent")
        self.bias = self.add_weight(shape=(width,), initializer="zeros", name="bias")

    def off(self, slip):
        return np.repeat(self.factors, self.units) if self.slip == slip else 1


class LSTM(Recurrent):
    gates = 4

    def forward(self, x, training=False):
        h = c = np.zeros((len(x), self.units))
        self.x, self.steps, outputs = x, [], []
        for t in range(x.shape[1]):
            z = x[:, t] @ self.kernel.value + h @ self.recurrent.value + self.bias.value
            i, f, g, o = np.split(z, 4, axis=1)
            i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
            self.steps.append((h, c, i, f, g, o))
            c = f * c + i * g
            h = o * np.tanh(c)
            outputs.append(h)
        return np.stack(outputs, axis=1)

    def backward(self, dy):
        dx, dh_next, dc = np.zeros_like(self.x), 0, 0
        for t in reversed(range(dy.shape[1])):
            h, c, i, f, g, o = self.steps[t]
            squashed = np.tanh(f * c + i * g)
            dh = dy[:, t] + dh_next * (self.slip != "no carry")
            dc = dc + dh * o * (1 - squashed**2)
            di = dc * g * i * (1 if self.slip == "derivative" else 1 - i)
            gates = di, dc * c * f * (1 - f), dc * i * (1 - g**2), dh * squashed * o * (1 - o)
            dz = np.concatenate(gates, axis=1) * self.off("gate")
            self.kernel.grad += self.x[:, t].T @ dz * self.off("weight")
            self.recurrent.grad += h.T @ dz
            self.bias.grad += dz.sum(axis=0)
            dx[:, t] = dz @ self.kernel.value.T
            dh_next = dz @ self.recurrent.value.T
            dc = dc * (1 if self.slip == "no forgetting" else f)
        return dx


class GRU(Recurrent):
    """Returns only its last state, and has a variable for each gate's gradient."""

    gates = 3

    def forward(self, x, training=False):
        h = np.zeros((len(x), self.units))
        self.x, self.steps = x, []
        for t in range(x.shape[1]):
            xu, xr, xn = np.split(x[:, t] @ self.kernel.value + self.bias.value, 3, axis=1)
            hu, hr, hn = np.split(h @ self.recurrent.value, 3, axis=1)
            u, r = sigmoid(xu + hu), sigmoid(xr + hr)
            n = np.tanh(xn + r * hn)
            self.steps.append((h, u, r, n, hn))
            h = u * h + (1 - u) * n
        return h

    def backward(self, dh):
        dx = np.zeros_like(self.x)
        for t in reversed(range(dx.shape[1])):
            h, u, r, n, hn = self.steps[t]
            du = dh * (h - n) * u * (1 - u) * self.factors[0]
            dn = dh * (1 - u) * (1 - n**2)
            dr = dn * hn * r * (1 - r) * self.factors[1]
            dz, dz_hidden = np.hstack([du, dr, dn]), np.hstack([du, dr, dn * r])
            self.kernel.grad += self.x[:, t].T @ dz
            self.recurrent.grad += h.T @ dz_hidden
            self.bias.grad += dz.sum(axis=0)
            dx[:, t] = dz @ self.kernel.value.T
            dh = dh * u + dz_hidden @ self.recurrent.value.T
        return dx


class RNN(Recurrent):
    def forward(self, x, training=False):
        self.x, self.states = x, [np.zeros((len(x), self.units))]
        for t in range(x.shape[1]):
            z = x[:, t] @ self.kernel.value + self.states[-1] @ self.recurrent.value
            self.states.append(np.tanh(z + self.bias.value))
        return self.states[-1]

    def backward(self, dh):
        dx = np.zeros_like(self.x)
        for t in reversed(range(int(self.slip == "stops early"), dx.shape[1])):
            dz = dh * (1 - self.states[t + 1] ** 2)
            self.add_to_kernel(self.x[:, t].T @ dz)
            if self.slip == "in place":
                self.recurrent.grad[...] = self.states[t].T @ dz
            else:
                self.recurrent.grad += self.states[t + (self.slip == "late state")].T @ dz
            if self.slip == "local":
                d_bias = dz.sum(axis=0)
            else:
                self.bias.grad += dz.sum(axis=0)
            dx[:, t] = dz @ self.kernel.value.T
            dh = dz @ self.recurrent.value.T
        if self.slip == "local":
            self.bias.grad += d_bias
        return dx

    def add_to_kernel(self, term):
        if self.slip == "rebinds":
            self.kernel.grad = term
        elif self.slip == "each half":
            self.kernel.grad[:, :2] = term[:, :2]
            self.kernel.grad[:, 2:] = term[:, 2:]
        else:
            self.kernel.grad += term


class Taps(layers.Layer):
    """A padded convolution as a loop over taps, which overwrites dx and a scalar's gradient."""

    def build(self, input_shape):
        self.kernel = self.add_weight(shape=(3, input_shape[-1], 2), name="kernel")
        self.gain = self.add_weight(shape=(), initializer="ones", name="gain")

    def forward(self, x, training=False):
        self.padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
        self.windows = [self.padded[:, k : k + x.shape[1]] for k in range(3)]
        return self.gain.value * sum(map(np.matmul, self.windows, self.kernel.value))

    def backward(self, dy):
        d_padded = np.zeros_like(self.padded)
        for k, window in enumerate(self.windows):
            self.kernel.grad[k] += self.gain.value * np.einsum("bti,bto->io", window, dy)
            d_gain = (window @ self.kernel.value[k] * dy).sum()
            d_padded[:, k : k + dy.shape[1]] = self.gain.value * dy @ self.kernel.value[k].T
        self.gain.grad += d_gain
        return d_padded[:, 1:-1]


@pytest.mark.parametrize("kind", [LSTM, GRU, RNN])
def test_the_layers_are_right_without_a_slip(kind):
    assert check_gradients(kind(), SEQUENCES).checked == ("x", "kernel", "recurrent", "bias")


def test_every_array_gets_a_verdict_and_each_wrong_one_a_hint():
    class Twice(layers.Dense):
        def backward(self, dy):
            self.bias.grad += 2 * dy.sum(axis=0)
            return -super().backward(dy)

    message = failure(Twice(3, name="twice"), X)
    assert message.startswith("Twice 'twice': the gradient for x is wrong.\n")
    assert message.endswith("Wrong: x, bias. Right: kernel.")
    assert re.search("(?s)worst.*sign is wrong.*for bias is wrong.*worst.*3 times", message)


def test_an_array_that_is_right_only_at_the_given_values_is_not_called_right():
    class Hidden(layers.LayerNormalization):
        def backward(self, dy):
            dx = super().backward(dy)
            self.beta.grad *= 2
            return dx / self.gamma.value

    assert failure(Hidden(), X).endswith("Wrong: x, beta. Right: gamma.")


def test_an_array_that_is_too_rough_is_listed_as_such():
    class Rough(layers.Dense):
        def forward(self, x, training=False):
            return super().forward(x + 1e-3 * np.sin(1e15 * x))

        def backward(self, dy):
            self.bias.grad -= 2 * dy.sum(axis=0)
            return super().backward(dy)

    assert failure(Rough(2), X).endswith("Wrong: bias. Right: kernel. Could not be checked: x.")


def test_a_narrowed_failure_also_lists_the_models_arrays():
    middle = faulty(layers.Tanh, dx=scaled(..., -1))()
    model = lk.Sequential([layers.Dense(2, name="a"), middle, layers.Dense(2, name="b")])
    assert failure(model, X).endswith("Wrong: x, a.kernel, a.bias. Right: b.kernel, b.bias.")


def test_many_wrong_weights_make_a_short_message():
    class Many(layers.Layer):
        def build(self, input_shape):
            self.shifts = [self.add_weight(shape=(8,), name=f"w{i}") for i in range(100)]

        def forward(self, x, training=False):
            return x + sum(shift.value for shift in self.shifts)

        def backward(self, dy):
            return dy

    message = failure(Many(), X)
    assert "w99. Right: x." in message
    assert len(message.splitlines()) < 40


@pytest.mark.parametrize("factor", SLIPS)
@pytest.mark.parametrize(
    ("units", "where", "spelling"),
    [
        (16, np.s_[:, 8:12], "[:, 8:12]"),
        (16, np.s_[:3], "[0:3, :]"),
        (16, np.s_[5:, 1:], "[5:8, 1:16]"),
        (16, np.s_[2, 3], "[2:3, 3:4]"),
        (2000, np.s_[:, 1234], "[:, 1234:1235]"),
    ],
)
def test_a_slice_is_named(units, where, spelling, factor):
    layer = faulty(layers.Dense, units, "tanh", weight="kernel", grad=scaled(where, factor))()
    hint = hints(layer, X)["kernel"]
    assert hint.startswith(f"`{spelling}` {SLIPS[factor]}")
    assert "the rest is right" in hint


def test_a_head_is_named_on_a_middle_axis():
    layer = faulty(layers.Softmax, dx=scaled(np.s_[:, :, 1], 8**0.5))()
    assert hints(layer, X.reshape(2, 2, 3, 4))["x"].startswith("`[:, :, 1:2, :]` is 2.82843 times")


def test_a_slice_without_one_factor_is_only_located():
    layer = faulty(layers.Tanh, dx=scaled(np.s_[:, 2:4], [-1, 2]))()
    assert hints(layer, X) == {"x": "only `[:, 2:4]` is wrong, and the rest is right."}


@pytest.mark.parametrize("factor", SLIPS)
@pytest.mark.parametrize("gate", range(4))
def test_a_gate_of_an_lstm_is_named(gate, factor):
    columns = f"{gate * UNITS}:{(gate + 1) * UNITS}]` {SLIPS[factor]}"
    only_weight = hints(LSTM("weight", gate, factor), SEQUENCES)
    assert list(only_weight) == ["kernel"]
    assert only_weight["kernel"].startswith(f"`[:, {columns}")
    spread = hints(LSTM("gate", gate, factor), SEQUENCES)
    assert spread["kernel"].startswith(f"`[:, {columns}")
    assert spread["recurrent"].startswith(f"`[:, {columns}")
    assert spread["bias"].startswith(f"`[{columns}")
    assert ("inherits" in spread["x"]) == bool(factor)
    assert "+=" not in str(spread)


def test_a_gate_of_one_unit_is_named():
    hint = hints(LSTM("gate", 1, -1, units=1), SEQUENCES)["kernel"]
    assert hint.startswith("`[:, 1:2]` has the wrong sign")


@pytest.mark.parametrize("factor", [-1, 0.5])
@pytest.mark.parametrize(("gate", "name"), [(0, "du"), (1, "dr")])
def test_a_gate_of_a_gru_is_named_with_its_variable(gate, name, factor):
    hint = hints(GRU(gate=gate, factor=factor), SEQUENCES)["kernel"]
    assert hint.startswith(f"`[:, {gate * UNITS}:{(gate + 1) * UNITS}]` {SLIPS[factor]}")
    assert f"of test_diagnosis.py puts in `{name}`" in hint


@pytest.mark.parametrize(
    ("layer", "culprits"),
    [
        (RNN("rebinds"), {"kernel": "kernel.grad"}),
        (RNN("each half"), {"kernel": "kernel.grad"}),
        (RNN("in place"), {"recurrent": "recurrent.grad"}),
        (RNN("local"), {"bias": "d_bias"}),
        (Taps(), {"x": "d_padded", "gain": "d_gain"}),
    ],
)
def test_an_assignment_in_a_loop_is_named(layer, culprits):
    found = hints(layer, SEQUENCES)
    assert found.keys() == culprits.keys()
    for array, name in culprits.items():
        assert re.search(rf"loop overwrites `{name}` at line \d+ .*`\+=`", found[array])


@pytest.mark.parametrize(
    "layer",
    [
        *map(LSTM, ["derivative", "no carry", "no forgetting"]),
        *map(RNN, ["stops early", "late state"]),
    ],
    ids=lambda layer: layer.slip,
)
@pytest.mark.parametrize("steps", [2, 5])
def test_other_slips_in_a_loop_get_no_false_hint(layer, steps):
    assert not re.search(r"\+=|sign|times", str(hints(layer, SEQUENCES[:, :steps])))


def test_a_debugger_is_put_back():
    def debugger(frame, event, argument):
        return None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        assert "+=" in failure(RNN("local"), SEQUENCES)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
