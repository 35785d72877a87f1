"""The form in which every data set is returned."""

import numpy as np
from numpy.typing import NDArray

ImagesAndLabels = tuple[NDArray[np.uint8], NDArray[np.uint8]]
TrainAndTest = tuple[ImagesAndLabels, ImagesAndLabels]
