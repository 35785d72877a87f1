"""scikit-learn estimators that take a raw table and train an ensemble of networks on it."""

from layerkit.core.errors import import_extra

import_extra("pandas", "tables")
import_extra("sklearn", "tables")

from layerkit.estimators.classifier import NetClassifier  # noqa: E402
from layerkit.estimators.encoder import TableEncoder  # noqa: E402
from layerkit.estimators.regressor import NetRegressor  # noqa: E402
from layerkit.estimators.storage import load  # noqa: E402

__all__ = ["NetClassifier", "NetRegressor", "TableEncoder", "load"]
