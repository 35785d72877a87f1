"""The work of `train`, `evaluate` and `predict`."""

from layerkit.core.errors import import_extra

import_extra("pandas", "tables")
import_extra("sklearn", "tables")
