"""Calls of `ops`, as text that either package evaluates.

x and y are floats in (-1, 1), p is positive, n and m are class numbers below 4, and b and c are
booleans. Each has the shape (rows, 3, 4).
"""

import numpy as np

X = np.random.default_rng(0).uniform(-0.95, 0.95, (5, 3, 4)).astype(np.float32)
MATRIX = np.random.default_rng(1).normal(size=(4, 2)).astype(np.float32)


def each(names, *argument_lists):
    return [f"{name}({arguments})" for name in names.split() for arguments in argument_lists]


def lines(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


# In these, each row of the result comes from the same row of x, so that they can be models.
GROUPS = {
    "arithmetic": [
        *each("add subtract multiply maximum minimum", "x, y"),
        *each("divide true_divide mod remainder floor_divide", "3 * x, p"),
        *each("negative abs absolute sign square floor ceil trunc round", "3 * x"),
        *lines("""
            add(n, 0.5); multiply(n, x); subtract(1, x); divide(n, 2); power(p, x); power(x, 2)
            divide_no_nan(x, n); divide_no_nan(x, 2); round(x, 1); clip(x, -0.5, 0.25)
            clip(n, 0.5, 2.5); where(b, x, y); where(b, 1.0, 0); where(b, n, x); nan_to_num(x)
            stop_gradient(x); cast(3 * x, "int32"); copy(x); array(x); convert_to_tensor(x)
            zeros_like(x); ones_like(n); full_like(x, 2.5)
        """),
    ],
    "elementary": [
        *each("exp exp2 expm1 log1p sin cos tan sinh cosh tanh erf", "x"),
        *each("arcsin arccos arctan arcsinh arctanh", "x"),
        *each("sqrt rsqrt reciprocal log log2 log10", "p"),
        *lines("arccosh(p + 1); arctan2(x, y); logaddexp(x, y); sqrt(n)"),
    ],
    "logic": [
        *each("equal not_equal less less_equal greater greater_equal", "n, m"),
        *each("isnan isinf isfinite", "x"),
        *each("logical_and logical_or logical_xor", "b, c"),
        *each("bitwise_and bitwise_or bitwise_xor", "n, m"),
        *each("invert bitwise_invert bitwise_not", "n"),
        *each("any all", "b, axis=1"),
        *lines("logical_not(b); isclose(x, y, 0.5, 0.1); count_nonzero(n, axis=-1)"),
    ],
    "reductions": [
        *each("sum prod mean var std max min logsumexp", "x, axis=1", "x, (1, 2), keepdims=True"),
        *each("amax amin argmax argmin cumsum cumprod average", "x, axis=-1"),
        *lines("""
            average(x, 1, [1.0, 2.0, 4.0]); average(x, 2, p); diff(x); diff(x, 2, 1)
            norm(x, axis=-1); norm(x, 1, 1, True); trace(x, 1, 1, 2); moments(x, [1])
            matmul(x, MATRIX); matmul(n, MATRIX); dot(x, MATRIX); tensordot(x, MATRIX, 1)
            inner(x, MATRIX.T); einsum("bij,bkj->bik", x, y); cross(x, y, axis=1)
        """),
    ],
    "shapes": lines("""
        reshape(x, (-1, 2, 6)); expand_dims(x, -1); squeeze(x[:, :1], 1); transpose(x, (0, 2, 1))
        swapaxes(x, 1, 2); moveaxis(x, 1, -1); flip(x, 1); roll(x, 1, 2); repeat(x, 2, 1)
        tile(x, (1, 2, 1)); pad(x, ((0, 0), (1, 0), (1, 2)))
        pad(x, ((0, 0), (0, 0), (1, 1)), constant_values=2.0)
        pad(x, ((0, 0), (1, 2), (2, 0)), "reflect"); pad(x, ((0, 0), (1, 2), (2, 0)), "symmetric")
        concatenate([x, n], 1); append(x, y, 2); stack([x, y], 1); hstack([x, y]); split(x, 2, 2)
        split(x, [1], 1); unstack(x, axis=1); tril(x); triu(x, 1); diagonal(x, 0, 1, 2)
        get_item(x, (..., 1)); take(x, [2, 0], 1); take(MATRIX, n, 0); take_along_axis(x, n, 2)
        top_k(x, 2); slice(x, (0, 1, 1), (-1, 2, 2)); slice_update(x, (0, 1, 2), y[:, :2, :1])
        fori_loop(1, 3, lambda i, total: total * x + i, y)
    """),
    "networks": [
        *each("elu gelu leaky_relu relu relu6 sigmoid silu swish softplus softsign", "8 * x"),
        *each("hard_sigmoid hard_silu hard_swish hard_tanh log_sigmoid", "5 * x"),
        *each("softmax log_softmax normalize", "x", "x, axis=1"),
        *lines("""
            elu(x, 0.5); leaky_relu(x, 0.1); gelu(x, False); glu(x); normalize(x, order=1)
            one_hot(n, 4); one_hot(n, 5, 1, "int32"); multi_hot(n[:, 0], 5)
            image.resize(x[..., None], (5, 3)); image.resize(x[..., None], (7, 3), "nearest")
        """),
    ],
    "crossentropies": lines("""
        binary_crossentropy(y * y, x * x + 0.01); binary_crossentropy(y * y, x, True)
        categorical_crossentropy(softmax(y), softmax(x))
        categorical_crossentropy(softmax(y, 1), x, True, 1)
        sparse_categorical_crossentropy(n[..., 0], softmax(x))
        sparse_categorical_crossentropy(n[..., 0], x, from_logits=True)
    """),
}

SORTING = lines("sort(x); sort(x, 1); argsort(x); median(x, 1); median(x, (1, 2), True)")

# These mix the rows, or make arrays from nothing.
WHOLE_ARRAYS = [
    "selu(8 * x)",
    *each("sum prod mean var std max min argmax argmin logsumexp cumsum norm", "x[0]"),
    *each("median average flip ravel transpose shape size ndim convert_to_numpy", "x"),
    *each("sum mean cumsum floor square exp softsign sigmoid", "n"),
    *each("zeros ones", "(2, 3)", "(2,), 'int32'"),
    *each("array convert_to_tensor", "[1, 2]", "[1.5, 2]", "[1, 2], 'float32'"),
    *each("eye tri", "3", "2, 4, 1, 'int32'"),
    *lines("""
        arange(4); arange(1, 2, 0.25); arange(5, 0, -2, "float32"); linspace(0, 1); identity(2)
        linspace(x[0, 0], y[0, 0], 3, False); full((2,), 3); add(1, 2); divide(1, 2); sum(b)
        add(x1=x, x2=1); outer(x[0, 0], y[0, 0]); vdot(x, y); diag(x[0]); diag(x[0, 0], -1)
        trace(x); roll(x, 2); repeat(x, 2); take(x, [7, -1]); append(x, y); vstack([x, y])
        concatenate([x, y]); stack([x, y]); unstack(x); squeeze(x[:1]); tensordot(x, y[0])
        broadcast_to(x[0], (2, 3, 4)); meshgrid(x[0, 0], y[0, :, 0]); any(b); all(b)
        meshgrid(x[0, 0], y[0, 0], indexing="ij"); cond(True, lambda: x, lambda: y)
        dtype(x) == "float32"; count_nonzero(n); one_hot([0, -1, 3], 3); multi_hot([0, 2], 3)
        nan_to_num(ODD); nan_to_num(ODD, 1.0, 2.0, 3.0); isclose(ODD, ODD); median(ODD)
        isclose(ODD, ODD[::-1], equal_nan=True); isnan(ODD); isinf(ODD); isfinite(ODD)
        top_k(n, 3); argsort(n); sort(x, None); image.resize(x, (2, 7)); normalize(0 * x)
        logsumexp(200 * x); log_softmax(200 * x); log_sigmoid(200 * x); softmax(x, None)
        scan(lambda carry, row: (carry * 0.5 + row, carry * row), y[0], x)
        scan(lambda carry, row: (carry * row, carry + row), y[0], x, reverse=True)
        softmax(x, (1, 2)); log_softmax(x, None); sigmoid(0.5); softmax([1.0, 2.0])
    """),
]

ALL = [*(call for calls in GROUPS.values() for call in calls), *SORTING, *WHOLE_ARRAYS]


def as_function(ops, calls):
    """Return a function of x that gives the results of all the calls, in one flat list."""
    # Keras has the first two only as operators.
    names = {"invert": ops.bitwise_invert, "remainder": ops.mod, **vars(ops), "MATRIX": MATRIX}
    names["ODD"] = np.float32([np.nan, np.inf, 1, -np.inf, np.nan])
    call_all = eval(f"lambda x, y, p, n, m, b, c: [{', '.join(calls)}]", names)

    def results(x):
        y = x[:, ::-1, ::-1] * 0.7 + 0.1
        n, m = (ops.cast(1.9 * each + 2, "int32") for each in (x, y))
        found = call_all(x, y, y * y + 0.5, n, m, x > 0, y > 0)
        lists = (each if isinstance(each, list | tuple) else [each] for each in found)
        return [part for parts in lists for part in parts]

    return results
