import subprocess
import sys

import numpy as np
import pytest

import layerkit as lk


def test_to_categorical():
    np.testing.assert_array_equal(lk.utils.to_categorical([[2], [0]]), [[0, 0, 1], [1, 0, 0]])
    with pytest.raises(ValueError, match="-1 in row 1"):
        lk.utils.to_categorical([0, -1], 2)


def test_importing_loads_no_heavy_package():
    heavy = {"llvmlite", "tqdm", "matplotlib", "pandas", "sklearn", "hypothesis"}
    code = f"import sys, layerkit; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
