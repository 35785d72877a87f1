"""The public face of training. The work is done in `layerkit.training`."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from layerkit import optimizers
from layerkit.callbacks import Callback, CallbackList, History
from layerkit.callbacks.past import Past
from layerkit.core import checks, random
from layerkit.core.config import Config, deserialize, serialize
from layerkit.core.errors import one_of, whole_number
from layerkit.core.sandbox import is_recording
from layerkit.data.any_examples import arrays_in
from layerkit.data.feed import Rows
from layerkit.data.inputs import shape_of
from layerkit.data.sources import is_stream, source_of
from layerkit.data.streams import x_of
from layerkit.engines.runner import EngineChoice
from layerkit.engines.step import LAYER_LOCK
from layerkit.graph.topology import Topology
from layerkit.layers.base.calling import as_arrays
from layerkit.layers.base.symbolic import Tensor, listed, only_or_all
from layerkit.layers.base.tape import Tape, current_tape
from layerkit.losses import Loss
from layerkit.models import arguments, ends
from layerkit.models.overrides import refuse_ignored_overrides
from layerkit.models.steps import Stepping
from layerkit.program.eager import entering
from layerkit.training import evaluating, progress
from layerkit.training.custom import CustomObjective
from layerkit.training.fitting import Fit, stepper_for
from layerkit.training.objective import Objective
from layerkit.training.predictor import Predictor
from layerkit.training.recipe import Recipe
from layerkit.training.tally import Tally

Verbosity = int | str


class Model(Stepping):
    """A graph of layers that can be trained: `Model(inputs, outputs)`, or a subclass with `call`.

    Attributes:
        engine: "numpy" or "native", whichever ran last, or None before the first run.
        history: What the last `fit` logged.
    """

    engine: str | None = None
    history: History | None = None
    stop_training = False
    _final_loss: Loss | None = None
    _saved_run: Any = None  # what `load_weights` read for a `fit` that resumes
    _objective: Objective | CustomObjective | None = None
    _predictor: Predictor | None = None

    def _set_ends(self, topology: Topology | None) -> None:
        super()._set_ends(topology)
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
        recipe = Recipe.read(
            self._ends.outputs.names if self._ends else ["output"] if self._is_graph else None,
            optimizers.get(optimizer),
            loss or self._final_loss,
            loss_weights,
            metrics,
            weighted_metrics,
            engine,
        )
        refuse_ignored_overrides(self, recipe)
        is_ready = self._ends and not self._runs_steps(recipe)
        self._objective, self._predictor = self._new_objective(recipe) if is_ready else None, None
        self._adopt(recipe)
        self._compile_arguments = None
        self.past = Past()  # another loss may have another scale

    @property
    def optimizer(self) -> Any:
        """The optimizer, or None before `compile`."""
        return self.recipe and self.recipe.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        self._compile_with(optimizer=optimizer)

    @property
    def loss(self) -> Any:
        """The loss, a list of them for several outputs, or None."""
        return (
            only_or_all(self.recipe.losses)
            if self.recipe and self.recipe.losses
            else self._final_loss
        )

    @loss.setter
    def loss(self, loss: Any) -> None:
        self._compile_with(loss=loss, loss_weights=None)

    def _compile_with(self, **changes: Any) -> None:
        Model.compile(self, **(self.recipe.arguments() if self.recipe else {}) | changes)

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns. Empty until the model is built and has a loss."""
        return (
            list(self._current_objective(None).names)
            if self._objective or (self._ends and self.loss)
            else []
        )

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
        feed, validation = arguments.for_fit(
            self,
            (x, y, sample_weight, batch_size, steps_per_epoch),
            (validation_data, validation_batch_size, validation_steps),
            validation_split,
            class_weight,
            shuffle,
        )
        objective = self._current_objective(None, training=True)
        objective.refresh(thoroughly=True)
        if self._saved_run and initial_epoch:
            self._saved_run.resume(self)
        self._saved_run = None
        run = Fit(self, objective, feed, epoch_range, validation, freq)
        return run.run(callbacks, progress.level(verbose))

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step on these rows, and return their loss and metrics before it."""
        objective = self._current_objective(x, training=True)
        multi_label: set[int] = set()
        reader = arguments.reader(self, trains=True, class_weight=class_weight)
        arrays = reader.read(x, y, sample_weight, multi_label)
        if self._saved_run or self.past.logs:
            self._saved_run, self.past = None, Past()
        rows = Rows(arrays, np.arange(len(arrays[0]))[None], len(arrays[0]))
        tally = Tally(objective.prepare(True, reader.form, arrays.copy))
        objective.reset()
        stepper = stepper_for(self, objective)
        tally.runner.expect(*rows, self.optimizer.iterations)
        stepper.train(tally, rows, None)
        self.engine = tally.runner.engine
        logs = evaluating.last_of(objective.logs(tally, multi_label))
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
        feed = arguments.for_evaluation(self, x, y, sample_weight, batch_size, steps)
        objective = self._current_objective(None)
        logs, self.engine = evaluating.evaluate(objective, feed, CallbackList(callbacks, self))
        if level:
            print(progress.describe(logs))
        return logs if return_dict else only_or_all(list(logs.values()))

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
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
        if type(x) is not np.ndarray and is_stream(x):
            source = source_of(x, "x", "steps", steps, batch_size=batch_size)
            predictor = self._predictor_for(None if self._ends else x_of(source.peek()))
            outputs = predictor.predict_stream(source)
        else:
            predictor = self._predictor or self._predictor_for(x)
            arrays, size = predictor.reader.read(x), predictor.roomy_batch
            if batch_size is not None or steps is not None:
                arrays, size = arguments.first_batches(arrays, batch_size, steps)
            outputs = predictor.runner.collect(arrays, size)
        self.engine = predictor.runner.engine
        return predictor.outputs.pack(outputs)

    def predict_on_batch(self, x: Any) -> Any:
        """The same as `predict`."""
        return self.predict(x)

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Nest this model in another or, given arrays, run it once on NumPy in either mode."""
        if self._is_graph:
            return self._call_graph(*args, **options)
        results = super().__call__(*args, **options)
        if (
            not is_recording()
            and self._signature is None
            and len(args) == 1
            and options.keys() <= {"training"}
        ):
            self._signature = ends.signature_of(as_arrays(args[0], None, True))
        return results

    def _call_graph(self, inputs: Any, training: bool | None = None) -> Any:
        if any(isinstance(item, Tensor) for item in listed(inputs)):
            return self.nest(inputs, training)
        if (tape := current_tape()) and tape.follows and self.built:
            if any(map(checks.column_names, listed(inputs))):
                inputs = only_or_all(self._predictor_for(inputs).reader.read(inputs))
            inputs = self._fitted(entering(inputs, may_return=False))
        if tape and (tape.running or tape.follows):  # inside a layer, it is one like any other
            return super().__call__(inputs, training=training)
        predictor = self._predictor_for(inputs)
        arrays = [np.array(array) for array in predictor.reader.read(inputs)]
        with LAYER_LOCK:
            outputs = self.graph.predict(arrays, bool(training), tape := Tape(for_backward=False))
        object.__setattr__(self, "_last_added", tape.added)
        return predictor.outputs.pack(outputs)

    def gradients(
        self, x: Any, y: Any, per_example: bool = False, *, sample_weight: Any = None
    ) -> list[Any]:
        """Return the gradient of `evaluate`'s loss for each of `trainable_weights`.

        With `per_example`, each has a leading axis of rows, and its mean is the usual gradient.
        """
        objective = self._plain_objective(x)
        size = self._predictor_for(x).roomy_batch
        feed = arguments.reader(self).feed(x, y, sample_weight, size, ("steps", None))
        runner = objective.each_gradient if per_example else objective.summed_gradients
        if not objective.selection.trainable:
            return []
        if per_example:
            results = runner.collect(feed.arrays, 1)
        else:
            tally = evaluating.sum_over(runner, feed)
            rows, dtype = float(tally.rows), np.dtype(self.dtype)
            results = [np.asarray(total[0] / rows, dtype) for total in tally.sums]
        self.engine = runner.engine
        return results

    def input_gradients(self, x: Any, y: Any = None) -> Any:
        """Return the gradient for x of `evaluate`'s loss or, without y, of the summed output."""
        predictor = self._predictor_for(x)
        if y is None:
            runner = predictor.gradient_runner
        else:
            runner = self._plain_objective(x).input_gradients
        arrays = self._read(x, y)
        results = runner.collect(arrays, predictor.roomy_batch)
        if y is not None:
            results = [each / len(arrays[0]) for each in results]
        self.engine = runner.engine
        return self.require_topology().inputs.pack(predictor.reader.like(x, results))

    def explain(self, x: Any, y: Any = None, batch_size: int = 32, stage: str = "kernels") -> str:
        """Return the program that a training step or, without y, a prediction compiles to.

        Args:
            stage: "trace", "kernels", "llvm" or "assembly".
        """
        from layerkit.engines.explain import explain

        rows = whole_number("batch_size", batch_size)
        if y is None and not self._runs_steps():
            return explain(self._predictor_for(x).runner.step, self._read(x, y), rows, False, stage)
        objective, reader = self._current_objective(x, training=True), arguments.reader(self)
        arrays = reader.read(x, y, None, set())
        runner = objective.prepare(True, reader.form, lambda: [each[:rows] for each in arrays])
        objective.ready_optimizer()
        return explain(runner.step, arrays, rows, True, stage)

    def _read(self, x: Any, y: Any) -> list[Any]:
        if y is None:
            return self._predictor_for(x).reader.read(x)
        return arguments.reader(self).read(x, y, None, set())

    def _predictor_for(self, x: Any) -> Predictor:
        """Return what runs `predict`. A model that is not built yet takes its shape from x."""
        if self._predictor is None:
            with LAYER_LOCK:
                if x is not None and not self._ends:
                    if not self._is_graph:
                        self._signature = self._signature or ends.signature_of(arrays_in(x, "x"))
                    else:
                        self.build(shape_of(x))
                topology, engine = (
                    self.require_topology(),
                    self.recipe.engine if self.recipe else "auto",
                )
                widen = None if self._is_graph else partial(ends.widen, topology)
                self._predictor = Predictor(topology, self.graph, engine, widen)
        return self._predictor

    def _runs_steps(self, recipe: Recipe | None = None) -> bool:
        """Whether `fit` and `evaluate` go through `train_step` and `test_step`."""
        recipe = recipe or self.recipe
        return bool(
            recipe and (not recipe.losses or None in recipe.losses or self._has_own_steps())
        )

    def _current_objective(self, x: Any, training: bool = False) -> Objective | CustomObjective:
        if self.recipe is None and (training or self.loss is None):
            raise ValueError("First call model.compile(optimizer=..., loss=...).")
        if self._objective is None and self.recipe and self._runs_steps():
            self._objective = CustomObjective(self, self.recipe)
        elif self._objective is None:
            names = self._predictor_for(x).outputs.names
            if self.recipe:
                self._adopt(self.recipe.for_outputs(names))
            plain = ["output"], None, self.loss, None, None, None
            self._objective = self._new_objective(self.recipe or Recipe.read(*plain, "auto"))
        self._objective.refresh()
        if training:
            self._objective.require_learning()
        return self._objective

    def _plain_objective(self, x: Any) -> Objective:
        if not isinstance(objective := self._current_objective(x), Objective):
            raise ValueError(
                "This needs a loss from `compile` for each output, and no step of the model's own. "
                "Use lk.GradientTape."
            )
        return objective

    def _new_objective(self, recipe: Recipe) -> Objective:
        return Objective(self, self.require_topology().outputs, self.graph, recipe)

    def _set_dtype(self, dtype: str) -> None:
        super()._set_dtype(dtype)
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
        if self._compile_arguments:
            return serialize(self._compile_arguments)  # type: ignore[no-any-return]
        given = self.recipe.arguments()
        if not self._is_graph:  # whose outputs may not be known yet
            given |= zip(
                ("loss", "loss_weights", "metrics", "weighted_metrics"),
                self.recipe.given,
                strict=True,
            )
        return serialize(given | {"loss": None} if self._final_loss else given)  # type: ignore[no-any-return]

    def compile_from_config(
        self, config: Config, custom_objects: Mapping[str, Any] | None = None
    ) -> None:
        """Call `compile` with the result of `get_compile_config`."""
        given = deserialize(config, custom_objects)
        self.compile(*given.get("args", ()), **given.get("options", given))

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
