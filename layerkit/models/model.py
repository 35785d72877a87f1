"""The public face of training. The work is done in `layerkit.training`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layerkit import optimizers, random
from layerkit.callbacks import Callback, CallbackList, History
from layerkit.callbacks.past import Past
from layerkit.config import Config, deserialize, serialize
from layerkit.errors import one_of, whole_number
from layerkit.layers.symbolic import Tensor, listed, only_or_all
from layerkit.losses import Loss
from layerkit.models.network import Network
from layerkit.models.topology import Topology
from layerkit.training import feeds, fitting, gradients, inputs, progress, targets
from layerkit.training.objective import Objective, train_step
from layerkit.training.predictor import Predictor
from layerkit.training.recipe import Recipe
from layerkit.training.runner import EngineChoice
from layerkit.training.sources import is_stream
from layerkit.training.step import LAYER_LOCK

Verbosity = int | str


class Model(Network):
    """A graph of layers that can be trained: `Model(inputs, outputs)`.

    Attributes:
        engine: "numpy" or "native", whichever ran last, or None before the first run.
        history: What the last `fit` logged.
    """

    engine: str | None = None
    history: History | None = None
    stop_training = False
    recipe: Recipe | None = None
    _final_loss: Loss | None = None
    _saved_run: Any = None  # what `load_weights` read for a `fit` that resumes
    _objective: Objective | None = None
    _predictor: Predictor | None = None

    def _set_topology(self, topology: Topology | None) -> None:
        super()._set_topology(topology)
        self._objective = self._predictor = None
        if not hasattr(self, "shuffler"):
            self.shuffler = np.random.default_rng([int(random.generator().integers(2**32)), 1])
            self.past = Past()

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *,
        engine: EngineChoice = "auto",
    ) -> None:
        """Choose how to train. With several outputs, give lists, or dicts by output name.

        Args:
            weighted_metrics: Metrics that, unlike `metrics`, respect sample and class weights.
            engine: "auto" compiles to machine code when that is possible and pays. "native"
                raises an error when it is not possible. "numpy" never compiles.
        """
        one_of("engine", engine, "auto", "numpy", "native")
        if loss is not None and self._final_loss is not None and loss is not self._final_loss:
            raise ValueError(f"'{self.name}' already ends in a loss, so leave out `loss`.")
        names = self.topology.outputs.names if self.topology else ["output"]
        recipe = Recipe.read(
            names,
            optimizers.get(optimizer),
            loss or self._final_loss,
            loss_weights,
            metrics,
            weighted_metrics,
            engine,
        )
        objective = Objective(self, recipe) if self.built and recipe.losses else None
        self.recipe, self._objective, self._predictor = recipe, objective, None
        self.past = Past()  # another loss may have another scale

    @property
    def optimizer(self) -> Any:
        """The optimizer, or None before `compile`."""
        return self.recipe and self.recipe.optimizer

    @property
    def loss(self) -> Any:
        """The loss, a list of them for several outputs, or None."""
        return (
            only_or_all(self.recipe.losses)
            if self.recipe and self.recipe.losses
            else self._final_loss
        )

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns. Empty until the model is built and has a loss."""
        return self._current_objective(None).log_names() if self.built and self.loss else []

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Verbosity = "auto",
        callbacks: Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool | str = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
    ) -> History:
        """Train, and return the history of the loss and the metrics.

        Args:
            x: Arrays, or a generator or `PyDataset` of (x, y) or (x, y, sample_weight) batches.
            batch_size: 32 by default.
            epochs: The epoch to stop at, counting from `initial_epoch`.
            verbose: 0 is silent, 2 prints lines, and 1 also shows a bar in a terminal.
            validation_split: The share of rows to hold out. These are the last rows or, where the
                rows are grouped by class, the last of each class.
            validation_data: (x, y), (x, y, sample_weight), a generator or a `PyDataset`.
            shuffle: True, False, or "resample" to draw batches with replacement.

        Raises:
            DivergenceError: If the loss or a weight stops being finite.
        """
        epoch_range = range(
            whole_number("initial_epoch", initial_epoch, 0), whole_number("epochs", epochs, 0)
        )
        freq = whole_number("validation_freq", validation_freq)
        objective, batches, held_out = feeds.for_training(
            self,
            x,
            y,
            sample_weight,
            class_weight,
            batch_size,
            steps_per_epoch,
            shuffle,
            validation_split,
        )
        validation = feeds.for_validation(
            self,
            objective,
            batches,
            held_out,
            validation_data,
            validation_batch_size,
            validation_steps,
        )
        if self._saved_run and initial_epoch:
            self._saved_run.resume(self)
        self._saved_run = None
        run = fitting.Fit(self, objective, batches, epoch_range, validation, freq)
        return run.run(callbacks, progress.level(verbose))

    def train_on_batch(
        self,
        x: Any,
        y: Any,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step on these rows, and return their loss and metrics before it."""
        objective, data = self._prepare(x, y, sample_weight, training=True)
        if self._saved_run or self.past.logs:
            self._saved_run, self.past = None, Past()
        logs = fitting.one_step(
            self, objective, targets.weigh_classes(objective, data, class_weight)
        )
        return logs if return_dict else only_or_all(list(logs.values()))

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss, or a list of it and the metrics. The batch size does not affect them."""
        level = progress.level(verbose)
        objective, feed = feeds.for_evaluation(self, x, y, sample_weight, batch_size, steps)
        pays = feeds.is_worth_compiling(objective, feed)
        any_size = batch_size is None and not is_stream(x)
        logs, self.engine = fitting.evaluate(
            objective, feed, pays, CallbackList(callbacks, self), any_size=any_size
        )
        if level:
            print(progress.describe(logs))
        return logs if return_dict else only_or_all(list(logs.values()))

    def test_on_batch(
        self, x: Any, y: Any, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """`evaluate`, silently."""
        return self.evaluate(x, y, None, 0, sample_weight, return_dict=return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Verbosity = "auto",
        steps: int | None = None,
    ) -> Any:
        """Return the outputs for these rows. This prints nothing, and threads may share it."""
        if steps is not None or (type(x) is not np.ndarray and is_stream(x)):
            return feeds.predict_batches(self, x, batch_size, steps)
        predictor = self._predictor or self.predictor(x)
        arrays = predictor.reader.read(x)
        runner = predictor.runner
        runner.refresh()
        size = (
            predictor.roomy_batch if batch_size is None else whole_number("batch_size", batch_size)
        )
        outputs = runner.collect(arrays, size)
        if self.engine != runner.engine:  # setting any attribute costs the next call a check
            self.engine = runner.engine
        return predictor.outputs.pack(outputs)

    def predict_on_batch(self, x: Any) -> Any:
        """The same as `predict`."""
        return self.predict(x)

    def __call__(self, inputs: Any, training: bool | None = None) -> Any:
        """Nest this model in another or, given arrays, run it once on NumPy in either mode."""
        if any(isinstance(item, Tensor) for item in listed(inputs)):
            return self.nest(inputs, training)
        predictor = self.predictor(inputs)
        arrays = [np.array(array) for array in predictor.reader.read(inputs)]
        with LAYER_LOCK:
            return predictor.outputs.pack(predictor.forward(arrays, bool(training)))

    def gradients(
        self, x: Any, y: Any, per_example: bool = False, *, sample_weight: Any = None
    ) -> list[Any]:
        """Return the gradient of `evaluate`'s loss for each of `trainable_weights`.

        With `per_example`, each has a leading axis of rows, and its mean is the usual gradient.
        """
        objective, data = self._prepare(x, y, sample_weight)
        results, self.engine = gradients.of_weights(objective, data, per_example)
        return results

    def input_gradients(self, x: Any, y: Any = None) -> Any:
        """Return the gradient for x of `evaluate`'s loss or, without y, of the summed output."""
        if y is None:
            predictor = self.predictor(x)
            arrays = predictor.reader.read(x)
            results, self.engine = gradients.of_summed_output(predictor, arrays)
        else:
            results, self.engine = gradients.of_inputs(*self._prepare(x, y, None))
        return self.require_topology().inputs.pack(self.predictor().reader.like(x, results))

    def explain(self, x: Any, y: Any = None, batch_size: int = 32, stage: str = "kernels") -> str:
        """Return the program that a training step or, without y, a prediction compiles to.

        Args:
            stage: "trace", "kernels", "llvm" or "assembly".
        """
        from layerkit.training.explain import explain

        rows = whole_number("batch_size", batch_size)
        if y is None:
            predictor = self.predictor(x)
            predictor.runner.refresh()
            arrays = predictor.reader.read(x)
            return explain(predictor.runner, arrays, rows, False, stage)
        objective, data = self._prepare(x, y, None)
        return explain(objective.runner(train_step, data.layout), data.arrays, rows, True, stage)

    def predictor(self, x: Any = None) -> Predictor:
        """Return what runs `predict`. A model that is not built yet takes its shape from x."""
        with LAYER_LOCK:
            if not self.built and x is not None:
                self.build(inputs.shape_of(x))
            if self._predictor is None:
                self._predictor = Predictor(self, self.recipe.engine if self.recipe else "auto")
            return self._predictor

    def _prepare(
        self, x: Any, y: Any, sample_weight: Any, training: bool = False
    ) -> tuple[Objective, targets.Data]:
        """Check everything that can be checked before a weight changes."""
        self._require_loss(training)
        objective, reader = self._current_objective(x, training), self.predictor().reader
        data = targets.read(objective, reader.read(x), y, sample_weight)
        if training:
            self.input_columns = reader.columns_of(x)
            targets.remember_columns(objective, y, len(data.rows))
        return objective, data

    def _require_loss(self, training: bool) -> None:
        if self.loss is None or (training and self.recipe is None):
            raise ValueError("First call model.compile(optimizer=..., loss=...).")

    def _current_objective(self, x: Any, training: bool = False) -> Objective:
        self.predictor(x)
        if self._objective is None:
            recipe = self.recipe or Recipe.read(
                ["output"], None, self.loss, None, None, None, "auto"
            )
            self._objective = Objective(self, recipe)
        self._objective.refresh()
        if training:
            self._objective.require_learning()
        return self._objective

    def _convert(self, dtype: str) -> None:
        changes = dtype != self.dtype
        super()._convert(dtype)
        if changes:
            self._objective = self._predictor = None
            if self.optimizer:
                self.optimizer.follow_dtypes()

    def save(self, filepath: str | os.PathLike[str]) -> None:
        """Write the whole model to one file, which `lk.models.load_model` reads."""
        from layerkit import saving

        saving.save_model(self, filepath)

    def save_weights(self, filepath: str | os.PathLike[str]) -> None:
        """Write the weights and the state of training, without the architecture."""
        from layerkit import saving

        saving.save_weights(self, filepath)

    def load_weights(self, filepath: str | os.PathLike[str]) -> None:
        """Take the weights from a file that `save` or `save_weights` wrote."""
        from layerkit import saving

        saving.load_weights(self, filepath)

    @staticmethod
    def _past_in(filepath: str | os.PathLike[str]) -> Past:
        from layerkit import saving

        return saving.files.past_in(filepath)

    def export(self, filepath: str | os.PathLike[str], format: str = "onnx") -> None:
        """Write an ONNX file that computes `predict`, for any number of rows."""
        from layerkit import saving

        one_of("format", format, "onnx")
        saving.export_onnx(self, filepath)

    def get_compile_config(self) -> Config | None:
        """Return the arguments of `compile` as JSON values, or None if it was never called."""
        if self.recipe is None:
            return None
        arguments = self.recipe.arguments()
        return serialize(arguments | {"loss": None} if self._final_loss else arguments)  # type: ignore[no-any-return]

    def compile_from_config(
        self, config: Config, custom_objects: Mapping[str, Any] | None = None
    ) -> None:
        """Call `compile` with the result of `get_compile_config`."""
        self.compile(**deserialize(config, custom_objects))

    def get_state(self) -> Config:
        """Return, as JSON values, all that training remembers outside of parameters."""
        shuffler = self.shuffler.bit_generator.state
        return {
            "past": self.past.to_json(),
            "shuffler": shuffler,
            "input_columns": self.input_columns,
            "target_columns": self.target_columns,
        }

    def set_state(self, state: Config) -> None:
        """Restore the result of `get_state`."""
        self.past = Past.from_json(state["past"])
        self.input_columns, self.target_columns = state["input_columns"], state["target_columns"]
        self.shuffler.bit_generator.state = state["shuffler"]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | dict.fromkeys(["_objective", "_predictor", "_saved_run"])
