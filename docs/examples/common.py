"""What the example scripts share: their command line, and MNIST as rows and as a picture."""

import argparse

import matplotlib.image
import numpy as np

import layerkit as lk


def parse_arguments(description, data, epochs):
    """Read the command line and apply its seed."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("path", help=data)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", choices=["auto", "numpy", "native"], default="auto")
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--plot", default="loss.png", help="where to save the loss plot")
    arguments = parser.parse_args()
    lk.utils.set_random_seed(arguments.seed)
    return arguments


def mnist_rows(folder):
    """The first 50,000 training images and the test images: pixels in [0, 1], one-hot digits."""
    return [
        (images[:50_000].reshape(-1, 784) / np.float32(255), np.eye(10)[digits[:50_000]])
        for images, digits in lk.datasets.mnist.load_data(folder)
    ]


def save_digits(rows, path):
    """Draw 64 images in a square."""
    square = rows.reshape(8, 8, 28, 28).swapaxes(1, 2).reshape(224, 224)
    matplotlib.image.imsave(path, square, cmap="gray_r")
