"""The 784-30-10 network of chapter 1 of Michael Nielsen's Neural Networks and Deep Learning."""

import time

from common import mnist_rows, parse_arguments

import layerkit as lk
from layerkit import layers, losses

arguments = parse_arguments(__doc__, data="a folder with MNIST's four IDX files", epochs=30)
train, test = mnist_rows(arguments.path)


def dense(units):
    kernel, bias = (lk.initializers.RandomNormal(stddev=1.0) for _ in range(2))
    return layers.Dense(units, kernel_initializer=kernel, bias_initializer=bias)


stack = [dense(30), layers.Sigmoid(), dense(10), layers.Sigmoid(), losses.MeanSquaredError()]
model = lk.Sequential([lk.Input((784,)), *stack])
# The book's cost is half the sum over 10 outputs, or 5 times the mean, so its rate of 3 is 15 here.
model.compile(optimizer=lk.optimizers.SGD(15.0), metrics=["accuracy"], engine=arguments.engine)

start = time.perf_counter()
history = model.fit(*train, batch_size=10, epochs=arguments.epochs, validation_data=test)
print(f"Trained in {time.perf_counter() - start:.1f} s on the {model.engine} engine")
print(f"Test accuracy at the best epoch: {max(history.history['val_accuracy']):.2%}")
history.plot(arguments.plot)
