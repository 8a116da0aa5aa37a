"""anychip.training.fit: from a model, its data and a config to a run."""

import contextlib
import logging
import pathlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from anychip._support.checks import brief
from anychip._support.device_spec import DeviceSpec
from anychip._support.files import StrPath, path_text
from anychip.errors import ArgumentError
from anychip.imaging.recipe import RecipeSource
from anychip.runtime.device import open_cpu
from anychip.training.arguments import Data, Loss, Metric, Network
from anychip.training.augmentation.user import Augment
from anychip.training.callbacks.base import Callback
from anychip.training.callbacks.monitors import Monitor, check_reported
from anychip.training.callbacks.records import (
    DETECTION_NAMES,
    EpochMetrics,
    check_detections_reported,
)
from anychip.training.callbacks.schedules import LearningRateScheduler
from anychip.training.callbacks.section import from_section
from anychip.training.config.keys import Keys
from anychip.training.detection import Detect
from anychip.training.display import Display, check_can_plot, plot
from anychip.training.fine_tuner import FineTuner
from anychip.training.heap import keeping_freed_memory
from anychip.training.loading.loader import Loader
from anychip.training.plan import Plan
from anychip.training.quantization_aware.tuner import QuantizationTuner, check_same_bits
from anychip.training.resuming import Checkpointer, Diverged, SeedAndNanCheck
from anychip.training.run import DivergenceError, Run, take_over_weights
from anychip.training.state.checkpoint import Settings
from anychip.training.state.run_directory import (
    CHECKPOINT,
    PLOT,
    check_claimable,
    lock_run_directory,
)

_log = logging.getLogger(__name__)


def fit(
    model: Network,
    train: Data,
    val: Data | None,
    *,
    config: Mapping[str, Any] | StrPath,
    loss: Loss | None,
    output_dir: StrPath,
    preprocess: RecipeSource | None = None,
    augment: Augment | None = None,
    optimizer: Any = None,
    detect: Detect | None = None,
    backend: str | DeviceSpec | None = None,
    resume: bool = False,
    overwrite: bool = False,
    metrics: Mapping[str, Metric] | Sequence[Metric] | None = None,
    callbacks: Sequence[Callback | Any] = (),
    custom: Mapping[str, Callable[..., Any]] | None = None,
    reported: Collection[str] = (),
    class_names: Sequence[str] | None = None,
    quiet: bool = False,
    check_export: bool = False,
) -> Run:
    """Train a torch module, a Keras model or a Chainer link.

    Before the first step, the model, the loss and the callbacks are tried on a batch, so a run
    that cannot work stops there and writes nothing. A checkpoint is saved after each epoch.

    Args:
        model: The network, which is trained in place. A run with `quantization_aware` trains a
            copy, which is `run.model`.
        train: The training data. It is (inputs, targets), a sequence of such pairs, what a reader
            such as `read_voc` gives, or an iterable of your own batches.
        val: The validation data, in any of the same forms, or None.
        config: The settings, as a dict or a YAML file. It needs `epochs`, and may have
            `batch_size`, `optimizer`, `callbacks`, `seed` and the other keys of ST's model zoo.
            `model.weights`, `frozen_layers` and `learning_rate_factors` are for fine-tuning,
            and `quantization_aware` trains a float torch model for an FPGA's few bits.
        loss: A function in the framework's own order: outputs first on torch and Chainer, and
            targets first on Keras. It may be a name, such as "cross_entropy". None is for a
            compiled Keras model, or a torch model that takes the targets and returns its losses.
        output_dir: The folder for the checkpoint, the weights, the logs and the plot.
        preprocess: A recipe for image files and uint8 pixels, in place of the config's.
        augment: A function from a training picture and its target to new ones. It gets uint8
            RGB pixels of the recipe's size, after the config's `data_augmentation`, and a NumPy
            generator if it has the parameter `rng`.
        optimizer: An instance of one of torch's or Keras's, if the config names none.
        detect: A function from a batch's outputs to each image's rows of class, score, x1, y1,
            x2, y2. It adds `val_map`, `val_mpre` and `val_mrec` to the logs. So does a format in
            the config's `postprocessing.format`, which also gives the bundle its task.
        backend: The device to train on and compile for. The default is ANYCHIP_BACKEND.
        resume: Whether to go on from the folder's checkpoint, if it has one.
        overwrite: Whether to delete the folder's earlier run.
        metrics: Functions that are called as the loss is, or "accuracy". A dict names them.
        callbacks: Instances of `Callback`, or on Keras its own. They run after the config's.
        custom: Further callback classes that the config may name.
        reported: The names that your callbacks add to the logs, so that they can be monitored.
        class_names: The names for the bundle. The default is the dataset's own.
        quiet: Whether to hide the progress bar and each epoch's line.
        check_export: Whether to export the model before the first step too, so that a run whose
            `compile` would fail there stops at once. A quantisation-aware run always does.

    Returns:
        The finished run, which has the history and can compile the best weights.

    Raises:
        ArgumentError: The config or an argument is wrong, or does not fit the checkpoint.
        InputError: The data does not fit the model or the recipe.
        ModelError: The model or the loss fails on a batch, or the export fails.
        DivergenceError: The loss or the weights stopped being finite.
        FileError: The folder holds an earlier run, is in use, or cannot be written.
        UnavailableError: TensorBoard, Matplotlib or the device is missing.

    >>> import torch
    >>> inputs = numpy.eye(4, dtype="float32")
    >>> data = (inputs, inputs.argmax(1))
    >>> run = anychip.training.fit(
    ...     torch.nn.Linear(4, 4),
    ...     data,
    ...     data,
    ...     config={"epochs": 2, "optimizer": {"Adam": {"learning_rate": 0.1}}},
    ...     loss=torch.nn.CrossEntropyLoss(),
    ...     metrics=["accuracy"],
    ...     output_dir="runs/first",
    ...     backend="cpu",
    ... )
    >>> len(run.history["val_accuracy"])
    2
    >>> sorted(run.evaluate(data))
    ['accuracy', 'loss']
    >>> run.compile(backend="cpu").save("model.anychip")
    """
    keys = config if isinstance(config, Keys) else Keys(config)
    folder = pathlib.Path(path_text(output_dir))
    check_can_plot()
    if quantization := QuantizationTuner.of(keys, model, loss, optimizer):
        model, loss = quantization.model, quantization.loss
    plan = Plan.of(model, keys, loss, metrics, detect, backend, optimizer, bool(quantization))
    engine = plan.engine
    fine_tuner = FineTuner.of(keys, engine)
    group = engine.group
    if detect and val is None:
        raise ArgumentError("detect scores the validation data, and val is None. Pass some.")
    best_by = "loss" if val is None else "val_loss"
    *user_callbacks, best, tensorboard, csv_logger = from_section(
        plan.config.callbacks, folder, engine.native_callbacks, custom or {}, best_by
    )
    if isinstance(callbacks, Iterable):
        user_callbacks += callbacks
    elif callbacks:
        user_callbacks.append(callbacks)
    for callback in user_callbacks:
        if not isinstance(callback, (Callback, *engine.callback_bases)):
            raise ArgumentError(
                f"{brief(callback)} is no callback. Derive it from training.Callback."
            )

    with contextlib.ExitStack() as stack:
        device = stack.enter_context(open_cpu(plan.threads))
        stack.enter_context(engine.session())
        if engine.setup.device.kind == "cpu":
            stack.enter_context(keeping_freed_memory())
        training = plan.training_loader(train, keys, preprocess, class_names, device, augment)
        validation = None
        if val is not None:
            validation = attrs.evolve(plan.held_out_loader(val, "validation", device), group=group)
        plan.check_size(training, validation)
        ignored = keys.ignored()
        if ignored and group.is_first:
            _log.warning("Ignoring these keys of the config: %s.", ", ".join(ignored))
        seed_and_nan_check = SeedAndNanCheck(engine, plan.config.seed)
        seed_and_nan_check.on_epoch_begin(engine, 0)  # for the weights that are made on first use
        if fine_tuner.picks_layers:
            plan.build_layers(training)
        if quantization:
            quantization.add_quantizers(plan, training)
        stack.enter_context(fine_tuner.applied())
        plan.find_first_label(training)
        training = attrs.evolve(training, first_label=plan.first_label)
        if validation:
            validation = attrs.evolve(validation, first_label=plan.first_label)
        if labels := plan.label_range(training):
            training = labels.guard(training, "training")
            validation = validation and labels.guard(validation, "validation")
        names = {"learning_rate", *plan.dry_run(training, validation)}
        names.update([reported] if isinstance(reported, str) else reported)
        if plan.detect and validation:
            names.update(DETECTION_NAMES)
        _check_callbacks([*user_callbacks, best], names, plan)
        fine_tuner.find_weights(folder, resume, overwrite)
        if check_export or quantization:
            # The export is slow, so a folder that will be refused is refused first.
            group.on_first(lambda: check_claimable(folder, overwrite=overwrite, resume=resume))
            plan.check_export()

        saved = group.on_first(
            lambda: stack.enter_context(lock_run_directory(folder, overwrite, resume))
        )
        if saved:
            check_same_bits(saved, plan, folder / CHECKPOINT)
        if saved and not plan.classes:
            plan.classes = saved.settings.get("class_names")
        settings = _settings(plan, training)
        checkpointer = Checkpointer(
            engine,
            folder,
            plan.config.seed,
            settings,
            user_callbacks,
            best,
            [tensorboard, csv_logger],
            saved,
        )
        take_over_weights(engine)
        display = Display(plan.config.epochs, training.steps, quiet=quiet or not group.is_first)
        if start := fine_tuner.load_weights():
            display.print_line(f"Starting from {start}")
        if quantization and not saved:
            display.print_line(quantization.summary())
            quantization.calibrate(plan, training)
        done = len(checkpointer.history)
        epochs = range(done, done if saved and saved.has_stopped else plan.config.epochs)
        if saved:
            display.print_line(
                f"Resuming after epoch {done}" if epochs else "The run had ended already"
            )
        epoch_metrics = EpochMetrics(
            (lambda _: plan.detections(validation)) if plan.detect and validation else None
        )
        failure = None
        try:
            with display.bar:
                all_callbacks = [
                    seed_and_nan_check,
                    epoch_metrics,
                    *user_callbacks,
                    checkpointer,
                    display,
                ]
                engine.train(training, validation, all_callbacks, epochs, display.step)
        except Diverged as error:
            failure = error
            checkpointer.restore_weights()
        except KeyboardInterrupt:
            if checkpointer.history:
                display.print_line("Stopped. To go on, pass --resume (in Python, resume=True).")
            raise

        run = Run(plan, folder, checkpointer.latest)
        if checkpointer.history:
            group.on_first(lambda: plot(run.history, folder / PLOT))
    if failure:
        raise _divergence(failure, run, len(checkpointer.history))
    return run


def _check_callbacks(callbacks: Sequence[Any], reported: Collection[str], plan: Plan) -> None:
    """Find now what would otherwise fail in some later epoch."""
    watched = [callback.monitor for callback in callbacks if isinstance(callback, Monitor)]
    advice = (
        "It needs a decoder: name a format in postprocessing.format, pass detect=..., or for "
        "anychip train set postprocessing.detect."
    )
    check_detections_reported(watched, reported, advice)
    check_reported(watched, reported)
    for callback in callbacks:
        if isinstance(callback, LearningRateScheduler):
            callback.dry_run(plan.config.epochs, plan.engine.learning_rate)


def _settings(plan: Plan, training: Loader) -> Settings:
    config = plan.config
    rate = config.optimizer.rate if config.optimizer else None
    return {
        "optimizer": type(plan.engine.optimizer).__name__,
        "learning_rate": plan.engine.first_rate if rate is None else rate,
        "batch_size": config.batch_size,
        "steps_per_epoch": training.steps,
        "seed": config.seed,
        "recipe": plan.recipe.to_dict() if plan.recipe else None,
        "class_names": plan.classes,
    }


def _divergence(cause: Diverged, run: Run, done: int) -> DivergenceError:
    kept = f"The model and {run.output_dir} are as epoch {done} left them. " if done else ""
    error = DivergenceError(
        f"Training stopped in epoch {done + 1}, as its {cause}. {kept}"
        "Lower the learning rate, or look for NaN in the data."
    )
    error.run = run
    return error
