"""What the regressor and the classifier share: the parameters, and training the ensemble."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from layerkit import losses
from layerkit.compiler.runtime.jit import why_unavailable
from layerkit.core import random
from layerkit.core.errors import number, whole_number
from layerkit.core.parameter import Array
from layerkit.estimators import frames, recipe, roles, rows
from layerkit.estimators.cells import Values
from layerkit.estimators.encoder import ALL, Encoded, Rows, TableEncoder
from layerkit.estimators.network import default_network
from layerkit.estimators.progress import NetworkReporter
from layerkit.models import Model


class NetEstimator(BaseEstimator):  # type: ignore[misc]
    """An average of networks, each of which is validated on a different fifth of the rows.

    Args:
        hidden_units: The width of each hidden layer of the default network.
        activation: That of the hidden layers. By default "relu", or "tanh" for a regression with
            fewer than ten rows for each encoded column.
        dropout: The rate after each hidden layer. By default 0.15 for classes, and otherwise 0.
        model: A network to use instead, or a function that makes one from the numbers of inputs
            and outputs. It reads what `TableEncoder` gives. If it is compiled, it keeps its
            optimizer and its loss. Copies of it are trained.
        loss: A layerkit loss or its name.
        n_networks: How many networks are averaged.
        epochs: For each network. By default this depends on the number of rows.
        batch_size: By default this depends on the number of rows.
        learning_rate: The peak of AdamW's rate.
        weight_decay: AdamW's.
        lasso: How strongly the default network silences the inputs that do not help.
        column_roles: "number", "category", "date" or "left out", by column name, for the columns
            whose role should not be guessed.
        random_state: Fixes the folds, the initial weights, the batches and dropout.
        verbose: Whether to show progress, on standard error.

    Attributes:
        column_roles_: The role of every column, with the reason if it is left out.
        encoder_: The fitted `TableEncoder`.
        networks_: The trained models.
        histories_: For each network, its "loss" and "val_loss" after each epoch.
        metadata_: What was saved with an estimator that came from `load`.
    """

    _usual_dropout = 0.0

    def __init__(
        self,
        hidden_units: Sequence[int] = (64, 64),
        *,
        activation: Any = None,
        dropout: float | None = None,
        model: Model | Callable[[int, int], Model] | None = None,
        loss: Any = None,
        n_networks: int = 5,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.01,
        weight_decay: float = 0.02,
        lasso: float = 0.4,
        column_roles: Mapping[str, str] | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_units = hidden_units
        self.activation = activation
        self.dropout = dropout
        self.model = model
        self.loss = loss
        self.n_networks = n_networks
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.lasso = lasso
        self.column_roles = column_roles
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the preprocessing, and train the networks. If this fails, nothing changes."""
        fitted = copy.copy(self)
        fitted._check_parameters()
        fitted._fit(X, y, sample_weight)
        self.__dict__.update(vars(fitted))
        return self

    def save(self, path: str | os.PathLike[str], metadata: Mapping[str, Any] | None = None) -> None:
        """Write the fitted whole to one data-only file, which `layerkit.estimators.load` reads.

        Args:
            metadata: JSON values to keep with it, which come back as `metadata_`.
        """
        from layerkit.estimators import storage

        check_is_fitted(self)
        storage.save(self, path, self.metadata_ if metadata is None else metadata)

    def _fit(self, table: Any, y: Any, sample_weight: Any) -> None:
        frame, named = frames.as_frame(table)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        targets = self._read_targets(y)
        if len(targets) != len(frame):
            raise ValueError(f"X has {len(frame)} rows, but y has {len(targets)}.")
        weights = rows.read_weights(sample_weight, len(frame))
        if not (counted := weights > 0).all():
            frame, targets, weights = frame[counted], targets[counted], weights[counted]

        decided, values = roles.decide(frame, named, self.column_roles)
        order, weights = rows.distinct(values, targets, weights)
        self.encoder_ = TableEncoder(self.column_roles).learn(values, named, decided, order)
        self.plain_inputs_ = self.model is not None
        self.metadata_: dict[str, Any] = {}
        targets = self._learn_targets(values, order, targets[order], weights)
        self._train(self._inputs(values, order), targets, weights.astype(np.float32))

    def _train(self, inputs: Encoded | list[Array], targets: Array, weights: Array) -> None:
        seed = check_random_state(self.random_state).randint(2**31)
        generator = np.random.default_rng(seed)
        folds = rows.held_out(targets[:, 0], self.n_networks, generator)
        schedule = recipe.Schedule.for_rows(int((~folds[0]).sum()), self.batch_size, self.epochs)
        self.networks_: list[Model] = []
        self.histories_: list[dict[str, list[float]]] = []
        for count, held in enumerate(folds, 1):
            with random.isolated(int(generator.integers(2**63))):
                network = self._new_network(inputs, schedule)
            watchers = [NetworkReporter(count, len(folds))] if self.verbose else []
            wanted = self._targets_for(network, targets)
            self.histories_.append(
                recipe.train(network, _filled(inputs), wanted, weights, held, schedule, watchers)
            )
            # This drops the optimizer's state, and lets a machine without the compiler predict.
            on_numpy = network.recipe is not None and network.recipe.engine == "numpy"
            network.compile(engine="numpy" if on_numpy else "auto")
            self.networks_.append(network)

    def _new_network(self, inputs: Encoded | list[Array], schedule: recipe.Schedule) -> Model:
        loss = None if self.loss is None else copy.deepcopy(losses.get(self.loss))
        optimizer = recipe.LassoAdamW(schedule.rate(self.learning_rate), self.weight_decay)
        if isinstance(inputs, Encoded):
            network = default_network(
                inputs,
                self.encoder_.most_bins,
                self.hidden_units,
                self._usual_activation(inputs) if self.activation is None else self.activation,
                self._usual_dropout if self.dropout is None else self.dropout,
                self._output_sizes(),
                self._ending(loss),
            )
            optimizer.penalise(network.weights[0], self.lasso * self._noise() / len(inputs.numbers))
        else:
            network = self._users_network(inputs[0].shape[1])
        if network.loss is not None and loss is not None:
            raise ValueError("`model` already has a loss, so leave out `loss`.")
        if network.loss is None:
            loss = loss or self._usual_loss(network)
        if network.recipe is None or loss is not None:
            # "auto" would begin each network on NumPy, though they share their machine code.
            built_in = isinstance(self.activation, str | None)
            sure = self.model is None and self.loss is None and built_in
            native = sure and not why_unavailable()
            network.compile(
                network.optimizer or optimizer, loss, engine="native" if native else "auto"
            )
        return network

    def _users_network(self, width: int) -> Model:
        if isinstance(self.model, Model):
            network = copy.deepcopy(self.model)
        else:
            assert self.model is not None
            network = copy.deepcopy(self.model(width, sum(self._output_sizes())))
        if not isinstance(network, Model):
            raise TypeError(f"`model` must return a layerkit model, not {network!r}.")
        network.ensure_built((None, width))
        if network.input_shape != (None, width):
            raise ValueError(
                f"`model` takes input of shape {network.input_shape}, but the encoded table has "
                f"{width} columns. Leave out its Input, or pass a function of (inputs, outputs)."
            )
        self._check_outputs([tensor.shape[1:] for tensor in network.outputs])
        network.shuffler = np.random.default_rng(random.generator().integers(2**32))
        return network

    def _check_parameters(self) -> None:
        if not isinstance(self.hidden_units, Sequence | np.ndarray):
            raise ValueError(f"`hidden_units` must be a tuple, such as ({self.hidden_units},).")
        for units in self.hidden_units:
            whole_number("hidden_units", units)
        whole_number("n_networks", self.n_networks)
        for name in "epochs", "batch_size":
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name))
        number("dropout", self.dropout or 0, below=1)
        number("lasso", self.lasso)
        number("learning_rate", self.learning_rate)
        number("weight_decay", self.weight_decay)
        if self.model is not None and not callable(self.model):
            raise TypeError(f"`model` must be a layerkit model or a function, not {self.model!r}.")

    def _inputs(self, values: Values, chosen: Rows = ALL) -> Encoded | list[Array]:
        if self.plain_inputs_:
            return [self.encoder_.plain(values, chosen)]
        return self.encoder_.encode(values, chosen)

    def _match(self, table: Any) -> Values:
        check_is_fitted(self)
        return self.encoder_.match(table, type(self).__name__)

    def _outputs(self, values: Values) -> Iterator[tuple[Model, list[Array]]]:
        """Yield each network with its outputs for a matched table."""
        inputs = _filled(self._inputs(values))
        return ((network, recipe.predict(network, inputs)) for network in self.networks_)

    @property
    def column_roles_(self) -> dict[str, str]:
        return self.encoder_.column_roles_

    @property
    def n_features_in_(self) -> int:
        return self.encoder_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        return self.encoder_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = True
        return tags

    def _target_state(self) -> dict[str, Any]:
        """Return what was learned about the targets, as JSON values."""
        raise NotImplementedError

    def _set_target_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `_target_state`."""
        raise NotImplementedError

    def _read_targets(self, y: Any) -> Array:
        """Check y, and return it as numbers with a column for each target."""
        raise NotImplementedError

    def _learn_targets(self, values: Values, order: Array, targets: Array, weights: Array) -> Array:
        """Return what the networks should learn, given the targets of the rows in `order`."""
        return targets

    def _targets_for(self, network: Model, targets: Array) -> list[Array]:
        """Return the targets in the form that this network's losses take."""
        return [targets]

    def _output_sizes(self) -> list[int]:
        """Return the width of each output of a network."""
        raise NotImplementedError

    def _check_outputs(self, shapes: list[Any]) -> None:
        """Refuse a user's model whose outputs have these shapes, if they do not fit the targets."""
        if shapes != (wanted := [(size,) for size in self._output_sizes()]):
            raise ValueError(f"`model` gives outputs of shape {shapes}, but y needs {wanted}.")

    def _noise(self) -> float:
        """Return the factor between the next network's loss and a negative log-likelihood."""
        return 1.0

    def _ending(self, loss: losses.Loss | None) -> str | None:
        """Return the activation that ends the default network."""
        return None

    def _usual_activation(self, inputs: Encoded) -> str:
        """Return the activation of the default network's hidden layers."""
        return "relu"

    def _usual_loss(self, network: Model) -> Any:
        """Return the loss for a network that was given none."""
        raise NotImplementedError


def _filled(inputs: Sequence[Array]) -> list[Array]:
    return [array for array in inputs if array.shape[1]]
