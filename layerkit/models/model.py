"""The public face of training. The work is done in `layerkit.training`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from layerkit.callbacks import Callback, CallbackList, History
from layerkit.callbacks.past import Past
from layerkit.core import checks
from layerkit.core.config import Config
from layerkit.core.errors import one_of, whole_number
from layerkit.core.lock import LAYER_LOCK
from layerkit.core.sandbox import is_recording
from layerkit.data.feed import Rows
from layerkit.data.sources import is_stream, source_of
from layerkit.data.streams import x_of
from layerkit.graph.topology import in_order
from layerkit.layers.base import mask_table, masked_result
from layerkit.layers.base.calling import as_arrays
from layerkit.layers.base.symbolic import Tensor, listed, only_or_all
from layerkit.layers.base.tape import Tape, current_tape
from layerkit.models import arguments, ends
from layerkit.models.compiled import Compiled
from layerkit.models.overrides import refuse_assigned_calls
from layerkit.program.eager import entering
from layerkit.training import evaluating, progress
from layerkit.training.fitting import Fit, stepper_for
from layerkit.training.one_batch import OneBatch, by_shortcut
from layerkit.training.rollback import Rollback
from layerkit.training.tally import Tally

Verbosity = int | str


class Model(Compiled):
    """A graph of layers that can be trained: `Model(inputs, outputs)`, or a subclass with `call`.

    Attributes:
        engine: "numpy" or "native", whichever ran last, or None before the first run.
        history: What the last `fit` logged.
    """

    engine: str | None = None
    history: History | None = None
    stop_training = False
    _saved_run: Any = None  # what `load_weights` read for a `fit` that resumes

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
        refuse_assigned_calls(self)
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
        is_plain = sample_weight is None and class_weight is None
        is_under_way = is_plain and not self._saved_run and not self.past.logs
        if is_under_way and (logs := by_shortcut(objective, x, y, True)):
            self.engine = "native"
            return logs if return_dict else only_or_all(list(logs.values()))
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
        if is_plain and self.engine == "native" and isinstance(stepper, Rollback):
            OneBatch.offer(objective, reader, x, y, True)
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
        objective = self._objective and sample_weight is None and self._current_objective(None)
        if logs := by_shortcut(objective, x, y, False):
            self.engine = "native"
        else:
            logs = self.evaluate(x, y, None, 0, sample_weight, return_dict=True)
            if self.engine == "native":
                OneBatch.offer(objective, arguments.reader(self), x, y, False)
        return logs if return_dict else only_or_all(list(logs.values()))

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
            reader, size, check = predictor.reader, predictor.roomy_batch, None
            if type(x) is np.ndarray and x.size > checks.CHUNK_ELEMENTS and steps is None:
                arrays, check = reader.read_for_later(x)
            else:
                arrays = reader.read(x)
            if batch_size is not None or steps is not None:
                arrays, size = arguments.first_batches(arrays, batch_size, steps)
            outputs = predictor.runner.collect(arrays, size, check)
        self.engine = predictor.runner.engine
        return predictor.outputs.pack(outputs)

    def predict_on_batch(self, x: Any) -> Any:
        """The same as `predict`."""
        return self.predict(x)

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Nest this model in another or, given arrays, run it once on NumPy in either mode."""
        if self._is_graph:
            return self._call_graph(*args, **options)
        is_plain = len(args) == 1 and options.keys() <= {"training"} and not is_recording()
        if is_plain and self._signature and checks.column_names(args[0]):
            args = tuple(self._predictor_for(args[0]).reader.read(args[0]))
        results = super().__call__(*args, **options)
        if is_plain and self._signature is None:
            self._signature = ends.signature_of(as_arrays(args[0], None, True))
        return results

    def _call_graph(self, inputs: Any, training: bool | None = None) -> Any:
        if any(isinstance(item, Tensor) for item in listed(inputs)):
            return self.nest(inputs, training)
        if (tape := current_tape()) and tape.follows and self.built:
            if any(map(checks.column_names, listed(inputs))):
                inputs = only_or_all(self._predictor_for(inputs).reader.read(inputs))
            inputs = self._fitted(mask_table.hand_over(inputs, entering(inputs, may_return=False)))
        if tape and (tape.running or tape.follows):  # inside a layer, it is one like any other
            return super().__call__(inputs, training=training)
        predictor = self._predictor_for(inputs)
        arrays = [np.array(array) for array in predictor.reader.read(inputs)]
        if mask_table.in_use():
            names = self.require_topology().inputs.names
            mask_table.hand_over(
                in_order(inputs, names, "x") if isinstance(inputs, dict) else inputs, arrays
            )
        with LAYER_LOCK:
            outputs = self._graph.predict(arrays, bool(training), tape := Tape(for_backward=False))
        object.__setattr__(self, "_last_added", tape.added)
        return predictor.outputs.pack(masked_result.given_out(outputs))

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
        """Write an ONNX file that computes `predict`, for any length of each axis of None."""
        from layerkit import saving

        one_of("format", format, "onnx")
        saving.export_onnx(self, filepath)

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
