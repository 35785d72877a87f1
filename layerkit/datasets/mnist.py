"""MNIST: handwritten digits.

By Yann LeCun and Corinna Cortes, under CC BY-SA 3.0.
"""

import os

from layerkit.datasets.idx import IdxDataset
from layerkit.datasets.splits import TrainAndTest

DATASET = IdxDataset(
    name="mnist",
    url="https://ossci-datasets.s3.amazonaws.com/mnist/",
    checksums={
        "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
        "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
        "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
        "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
    },
)


def load_data(folder: str | os.PathLike[str] | None = None) -> TrainAndTest:
    """Return 60,000 training and 10,000 test images (28 by 28, 0 to 255), with their digits.

    Args:
        folder: Holds the four IDX files, gzipped or not. Without it, they are downloaded once.
    """
    return DATASET.load(folder)
