"""The work of `train`, `evaluate` and `predict`."""

from layerkit.errors import import_extra

import_extra("pandas", "tables")
import_extra("sklearn", "tables")
