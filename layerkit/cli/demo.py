"""Train a small network to read handwritten digits. Needs no download."""

import argparse
import time

import layerkit as lk
from layerkit import layers
from layerkit.datasets import digits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", choices=["auto", "numpy", "native"], default="auto")
    parser.add_argument("--seed", type=int, default=0, help="for initial weights and shuffling")


def run(arguments: argparse.Namespace) -> None:
    (images, labels), (test_images, test_labels) = digits.load_data()
    x, x_test = images.reshape(-1, 64) / 16, test_images.reshape(-1, 64) / 16
    x, x_test = x - x.mean(), x_test - x.mean()

    lk.utils.set_random_seed(arguments.seed)
    model = lk.Sequential(
        [
            lk.Input((64,)),
            layers.Dense(256, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(
        optimizer=lk.optimizers.Adam(0.003),
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy"],
        engine=arguments.engine,
    )

    print(f"Training on {len(x):,} handwritten digits (E. Alpaydin and C. Kaynak, UCI).")
    start = time.perf_counter()
    model.fit(x, labels, batch_size=32, epochs=100)
    seconds, engine = time.perf_counter() - start, model.engine

    correct = model.predict(x_test, verbose=0).argmax(axis=1) == test_labels
    print(f"Test accuracy: {correct.mean():.1%} ({correct.sum()} of {len(correct)} unseen images)")
    print(f"Training time: {seconds:.2f} s")
    print(f"Engine: {engine}")
