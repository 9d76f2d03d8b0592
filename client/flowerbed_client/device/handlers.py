"""Handles each kind of instruction on a device. The privacy rules are enforced here."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from flwr.app import Message
from numpy.typing import NDArray
from torch import nn

from flowerbed.arrays import Arrays, as_part, part_of, within, without
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.budgets import enforced_epsilon
from flowerbed.experiment.settings import FULL_BATCH, PrivacySettings
from flowerbed.method import LocalResult, RecordLoss
from flowerbed.privacy.caps import covers
from flowerbed.privacy.ledger import Ledger
from flowerbed.protocol.instructions import (
    Accounted,
    Evaluated,
    Instruction,
    Outcome,
    Prepared,
    Recipe,
    Trained,
)
from flowerbed.protocol.messages import carries_model, read_arrays
from flowerbed.protocol.uploads import with_extras
from flowerbed.tasks.task import objective_of
from flowerbed.training.embedding import class_sums, record_features
from flowerbed.training.local import Noise, TrainingResult, train_locally
from flowerbed.training.machine import use_threads
from flowerbed.training.optimisers import Adjustment
from flowerbed.training.scoring import score
from flowerbed.training.weights import array_views, first_model, get_arrays, set_arrays
from flowerbed_client import cancellation
from flowerbed_client.device.frozen_weights import check_still_frozen, load_frozen
from flowerbed_client.device.method_update import MethodUpdate, method_of
from flowerbed_client.device.own_records import has_file_problems
from flowerbed_client.device.retained_state import Retained, recall, retain
from flowerbed_client.device.upload import prepare_upload
from flowerbed_client.device.workload import Workload, apart, hiding_data_errors, load_workload
from flowerbed_client.privacy_status import PrivacyStatus, write_privacy_status
from flowerbed_client.settings import DeviceSettings


def handle_instruction(
    device: DeviceSettings, instruction: Instruction, message: Message
) -> tuple[Outcome, Arrays | None]:
    if instruction.device != device.name:
        raise InputError(f"It is {device.name}, not {instruction.device}. Check the inventory.")
    if instruction.kind == "account":
        return Accounted(), None
    recipe = instruction.recipe
    _check_cap_can_account(device, recipe)
    if instruction.kind == "train":
        _check_work_fits_unit(instruction)
        _check_share_is_covered(instruction)
    method = method_of(instruction)
    use_threads(device.threads)
    workload = load_workload(device, instruction)
    frozen = load_frozen(workload.model, recipe.frozen, message, device.cache_dir)
    if instruction.kind == "prepare":
        return _prepare(device, instruction, workload), None
    kept = recall(device, apart(device.state_dir, device, recipe), instruction)
    personal = _personal(instruction, workload, kept)
    if instruction.kind == "evaluate":
        _load(workload.model, message, personal, frozen, kept.personal_model)
        objective = objective_of(workload.task)
        with hiding_data_errors(device, instruction):
            scored = score(workload.model, workload.test, objective, cancellation.check)
        return Evaluated(score=scored), None
    model, records = workload.trained, len(workload.train)
    held = kept.personal_model if instruction.continues is None else kept.model
    start = _load(model, message, part_of(personal, recipe.part), frozen, held)
    if not instruction.work.trains:
        upload = _embed(device, instruction, workload)
        return Trained(records=records, steps=1, engine=workload.plan.engine, loss=None), upload
    update = None
    if method:
        update = MethodUpdate(method, instruction, model, frozen, message, start, kept)
    optimisers = dict(kept.optimisers)
    result, of_method = _train(device, instruction, workload, update, optimisers)
    check_still_frozen(workload.model)
    if result.share:
        return Trained(
            records=records, steps=1, engine=workload.plan.engine, loss=None
        ), result.share
    upload, kept = prepare_upload(instruction, model, start, result, personal, kept, frozen)
    kept = replace(
        kept, optimisers=optimisers, state=of_method.state, personal_model=of_method.personal
    )
    _retain(device, instruction, kept)
    loss = None if recipe.secure else result.loss
    trained = Trained(records=records, steps=result.steps, engine=workload.plan.engine, loss=loss)
    return trained, with_extras(upload, of_method.extras)


def _retain(device: DeviceSettings, instruction: Instruction, kept: Retained) -> None:
    """A disk that fails is a refusal. As a crash it would be retried, and charged each time."""
    try:
        retain(device, apart(device.state_dir, device, instruction.recipe), instruction, kept)
    except OSError as error:
        where = " or ".join(map(str, filter(None, (device.state_dir, device.memory_dir))))
        raise FlowerbedError(
            f"It cannot write to {where}: {error.strerror}. Free some space there, or "
            "make it writable."
        ) from None


def _load(
    model: nn.Module, message: Message, personal: Arrays, frozen: Collection[str], held: Arrays
) -> Arrays:
    """Return the shared arrays: the message's, or those `held` here if it has none."""
    like = without(array_views(model), {*personal, *frozen})
    shared = read_arrays(message, like) if carries_model(message) or not held else held
    set_arrays(model, {**shared, **personal}, except_for=frozen)
    return shared


def _personal(instruction: Instruction, workload: Workload, kept: Retained) -> Arrays:
    if (personal := instruction.recipe.personal) is None:
        return {}
    if personal.trained and not kept.personal:
        raise FlowerbedError("Its personal layers for this run are missing. Start a new run.")
    first = kept.personal or get_arrays(first_model(workload.task, personal.seed))
    return within(first, personal.layers)


def _check_cap_can_account(device: DeviceSettings, recipe: Recipe) -> None:
    privacy, capped = recipe.privacy, covers(device.cap, sent_data=recipe.shard is not None)
    if capped and privacy is None:
        raise InputError("It has a lifetime ε cap, so it trains only privately. Add 'privacy'.")
    if capped and privacy and privacy.reproducible_noise:
        raise InputError("It has a lifetime ε cap. Remove privacy.reproducible_noise.")
    if recipe.ledger_steps and Ledger(device.ledger_dir).lifetime_steps() < recipe.ledger_steps:
        raise InputError(
            "Its ledger holds less than it once did, perhaps because its card was restored from "
            "an older image. Restore the ledger with "
            f"'flowerbed fleet provision --limit {device.name}'."
        )


def _check_work_fits_unit(instruction: Instruction) -> None:
    privacy = instruction.recipe.privacy
    if privacy and privacy.unit == "group" and not instruction.work.trains:
        raise InputError(
            "Under 'privacy.unit: group' it sends only gradients. Use another strategy."
        )


def _check_share_is_covered(instruction: Instruction) -> None:
    """A share of the noise protects one masked gradient, and nothing kept or sent beside it."""
    recipe, work = instruction.recipe, instruction.work
    if not (recipe.privacy and recipe.privacy.noise == "distributed"):
        return
    does_more = recipe.method or recipe.personal or work.keeps_model or not work.trains
    steps = work.release(recipe.training, FULL_BATCH, 1.0).steps  # the most, for any records
    if not recipe.secure or does_more or steps != 1:
        raise InputError(
            "With a share of the noise, it takes one step a round under secure aggregation and "
            "keeps nothing. Use fedavg or fedsgd, and 'training.steps: 1'."
        )


def _prepare(device: DeviceSettings, instruction: Instruction, workload: Workload) -> Prepared:
    if privacy := instruction.recipe.privacy:
        _publish_status(device, instruction.run, privacy)  # a damaged ledger shows here, early
    return Prepared(
        train_records=len(workload.train),
        test_records=len(workload.test),
        train_groups=len(workload.groups) if workload.groups else None,
        has_file_problems=has_file_problems(device.state_dir, instruction.run),
        engine=workload.plan.engine,
    )


def _train(
    device: DeviceSettings,
    instruction: Instruction,
    workload: Workload,
    update: MethodUpdate | None,
    optimisers: dict[str, NDArray[Any]],
) -> tuple[TrainingResult, LocalResult]:
    """All passes are charged at once, and each takes an equal share of the steps.

    Each pass goes on from its state in `optimisers`, and replaces it.
    """
    work, records = instruction.work, len(workload.train)
    training = instruction.recipe.training.after(instruction.version)
    steps = training.plain_steps(records)
    if noise := _charge(device, instruction, workload):
        steps = noise.release.steps // work.passes
        noise = replace(noise, release=noise.release.model_copy(update={"steps": steps}))

    def train_pass(
        number: int, adjust: Adjustment | None, loss: RecordLoss | None
    ) -> TrainingResult:
        plan = workload.plan
        if loss:
            plan = replace(plan, objective=replace(plan.objective, own_loss=loss))
        result = train_locally(
            workload.trained,
            workload.train,
            plan,
            training,
            noise=noise,
            seed=instruction.seed + (number << 63),  # beyond any instruction's
            between_steps=cancellation.check,
            proximal_mu=work.proximal_mu,
            weight_decay=work.weight_decay,
            with_gradient=work.upload == "gradient",
            adjust=adjust,
            optimiser_state=part_of(optimisers, str(number)),
        )
        optimisers.update(as_part(result.optimiser, str(number)))
        return result

    with hiding_data_errors(device, instruction):
        if update is None:
            return train_pass(0, None, None), LocalResult({})
        result = update.run(records, steps, train_pass)
    return replace(update.passes[0], steps=work.passes * steps), result


def _embed(device: DeviceSettings, instruction: Instruction, workload: Workload) -> Arrays:
    each_record = instruction.work.upload == "features"
    if each_record and instruction.recipe.privacy:
        raise InputError(
            "A private run may not send the features of single records. Ask for class_sums."
        )
    noise = _charge(device, instruction, workload)
    with hiding_data_errors(device, instruction):
        if each_record:
            return record_features(workload.trained, workload.train, cancellation.check)
        return class_sums(
            workload.trained,
            workload.train,
            len(workload.task.classes),
            noise=noise,
            seed=instruction.seed,
            between_steps=cancellation.check,
        )


def _charge(device: DeviceSettings, instruction: Instruction, workload: Workload) -> Noise | None:
    """Put every step on disk before the first one runs."""
    if (privacy := instruction.recipe.privacy) is None:
        return None
    if privacy.noise_multiplier is None:
        raise InputError("It was told to train privately, but given no noise multiplier.")
    training, records = instruction.recipe.training, len(workload.train)
    release = privacy.charged(instruction.work.release(training, records, privacy.noise_multiplier))
    Ledger(device.ledger_dir, device.cap).charge(
        instruction.run,
        release,
        budget=privacy.limit,
        accountant=privacy.device_accountant,
        adaptive=privacy.filter,
        sent_data=instruction.recipe.shard is not None,
    )
    _publish_status(device, instruction.run, privacy)
    return Noise(release, privacy.clip_norm, privacy.reproducible_noise, workload.groups)


def _publish_status(device: DeviceSettings, run: str, privacy: PrivacySettings) -> None:
    ledger = Ledger(device.ledger_dir, device.cap)
    status = PrivacyStatus(
        epsilon=enforced_epsilon(ledger.releases(run), privacy),
        delta=privacy.delta,
        accountant=privacy.device_accountant,
        unit=privacy.unit,
        noise=privacy.noise,
        budget=privacy.budget,
        guaranteed=not privacy.reproducible_noise,
        cap=device.cap,
        lifetime_epsilon=ledger.lifetime_epsilon(),
    )
    with suppress(OSError):  # only a copy for metrics, and the update may be charged already
        device.state_dir.mkdir(parents=True, exist_ok=True)
        write_privacy_status(device.state_dir, status)
