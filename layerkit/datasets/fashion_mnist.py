"""Fashion-MNIST: ten kinds of clothing, in the form of MNIST.

By Zalando SE, under the MIT licence.
"""

import os

from layerkit.datasets.idx import IdxDataset
from layerkit.datasets.splits import TrainAndTest

DATASET = IdxDataset(
    name="fashion_mnist",
    url="https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
    checksums={
        "train-images-idx3-ubyte": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "train-labels-idx1-ubyte": "9018921c3c673c538a1fc5bad174d6f9",
        "t10k-images-idx3-ubyte": "8181f5470baa50b63fa0f6fddb340f0a",
        "t10k-labels-idx1-ubyte": "15d484375f8d13e6eb1aabb0c3f46965",
    },
)


def load_data(folder: str | os.PathLike[str] | None = None) -> TrainAndTest:
    """Return 60,000 training and 10,000 test images (28 by 28, 0 to 255), with labels 0 to 9.

    Args:
        folder: Holds the four IDX files, gzipped or not. Without it, they are downloaded once.
    """
    return DATASET.load(folder)
