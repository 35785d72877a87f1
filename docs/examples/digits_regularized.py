"""The 784-100-10 network of chapter 3 of Nielsen's book: cross-entropy, L2, smaller weights."""

import time

from common import mnist_rows, parse_arguments

import layerkit as lk
from layerkit import layers

arguments = parse_arguments(__doc__, data="a folder with MNIST's four IDX files", epochs=60)
(x, y), (x_test, y_test) = mnist_rows(arguments.path)

# The book's cost is the cross-entropy summed over 10 outputs, plus λ/2n Σw². Ours takes the mean
# over outputs, so the same steps need a tenth of the penalty and ten times the rate.
RATE, LAMBDA, OUTPUTS = 0.1, 5.0, 10


def dense(inputs, units):
    return layers.Dense(
        units,
        activation="sigmoid",
        kernel_initializer=lk.initializers.RandomNormal(stddev=inputs**-0.5),
        bias_initializer=lk.initializers.RandomNormal(stddev=1.0),
        kernel_regularizer=lk.regularizers.L2(LAMBDA / (2 * len(x)) / OUTPUTS),
    )


model = lk.Sequential([lk.Input((784,)), dense(784, 100), dense(100, OUTPUTS)])
optimizer = lk.optimizers.SGD(RATE * OUTPUTS)
model.compile(optimizer=optimizer, loss="binary_crossentropy", engine=arguments.engine)

start = time.perf_counter()
history = model.fit(x, y, batch_size=10, epochs=arguments.epochs)
print(f"Trained in {time.perf_counter() - start:.1f} s on the {model.engine} engine")
correct = model.predict(x_test, verbose=0).argmax(axis=1) == y_test.argmax(axis=1)
print(f"Test accuracy after the last epoch: {correct.mean():.2%}")
history.plot(arguments.plot)
