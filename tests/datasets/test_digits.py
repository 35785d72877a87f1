import numpy as np
from sklearn.datasets import load_digits

from layerkit.datasets import digits


def labelled_rows(images, labels):
    return sorted(np.column_stack([images.reshape(-1, 64), labels]).tolist())


def test_the_two_parts_hold_each_published_image_once():
    train, test = digits.load_data()
    published = labelled_rows(*load_digits(return_X_y=True))
    assert sorted(labelled_rows(*train) + labelled_rows(*test)) == published


def test_a_fifth_of_each_digit_is_held_out():
    (x, y), (x_test, y_test) = digits.load_data()
    assert (x.shape, x_test.shape) == ((1433, 8, 8), (364, 8, 8))
    np.testing.assert_allclose(np.bincount(y_test), np.bincount(y) / 4, atol=1)
