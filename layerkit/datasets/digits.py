"""1,797 small handwritten digits, shipped in the package.

This is the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(1998), from the UCI Machine Learning Repository, under CC BY 4.0. `digits.csv.gz` is scikit-learn's
copy, unchanged: a row holds 64 pixels and the digit.
"""

from pathlib import Path

import numpy as np

from layerkit.datasets.splits import TrainAndTest


def load_data() -> TrainAndTest:
    """Return 1,433 training and 364 test images (8 by 8, 0 to 16), with their digits.

    Every fifth image of each digit is a test image, so both parts have the same writers.
    """
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), np.uint8, delimiter=",")
    images, labels = table[:, :-1].reshape(-1, 8, 8), table[:, -1]
    is_test = np.zeros(len(labels), bool)
    for digit in range(10):
        is_test[np.flatnonzero(labels == digit)[::5]] = True
    return (images[~is_test], labels[~is_test]), (images[is_test], labels[is_test])
