"""scikit-learn's MLP, which can build only the standard workloads."""

import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.peers import Trainer


class SklearnTrainer(Trainer):
    def __init__(self, workload, x, y):
        super().__init__(workload, x, y.squeeze())
        is_regression = workload.output == "linear"
        # Its losses sum over the outputs, and its squared error is halved.
        rescale = 2 / workload.widths[-1] if workload.optimizer == "sgd" else 1
        self.model = (MLPRegressor if is_regression else MLPClassifier)(
            hidden_layer_sizes=workload.widths[1:-1],
            activation="logistic" if workload.activation == "sigmoid" else workload.activation,
            solver=workload.optimizer,
            learning_rate_init=workload.learning_rate * rescale,
            batch_size=workload.batch_size,
            alpha=0,
            momentum=0,
            nesterovs_momentum=False,
            n_iter_no_change=10**9,
            warm_start=True,
            random_state=0,
        )
        self.predict = self.model.predict if is_regression else self.model.predict_proba

    def fit(self, epochs):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.model.set_params(max_iter=epochs).fit(self.x, self.y)

    def remark(self):
        return "cross-entropy in place of MSE" if self.workload.output == "sigmoid" else ""
