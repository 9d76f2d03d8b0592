"""What a user should know before spending the boards' hours, or their ε."""

from collections.abc import Iterable, Iterator

from flowerbed.protocol.measures import Reason
from flowerbed_server.api.plans.rehearsal import Rehearsal
from flowerbed_server.api.plans.values import DevicePlan, Plan
from flowerbed_server.events import RunCreated
from flowerbed_server.profiles import DEFAULT_PROFILE, find_profile
from flowerbed_server.runs.labels import epsilon_terms
from flowerbed_server.wording import counted, duration, epsilon_text, some_of

UNEVEN_EPSILON = 2.0  # the ratio from which a warning is worth its line


def about_assumed_records(devices: Iterable[DevicePlan]) -> Iterator[str]:
    if assumed := {each.name: each.train_records for each in devices if each.records_assumed}:
        yield (
            f"The plan assumes {max(assumed.values())} training records on "
            f"{some_of(list(assumed))}, and both time and ε depend on that. Give `flowerbed plan` "
            "--records, or profiles from `flowerbed twin`."
        )


def about_the_ending(run: RunCreated, rehearsal: Rehearsal) -> Iterator[str]:
    summary, stop = rehearsal.summary, run.experiment.stop
    counts = (stop.rounds, summary.rounds), (stop.updates, summary.updates)
    reached = [done >= limit for limit, done in (*counts, (stop.time, summary.seconds)) if limit]
    if not rehearsal.complete:
        yield (
            f"The figures cover only the first {counted(summary.updates, 'update')}: the run goes "
            "on past them. For a whole plan, set a nearer stop.rounds, stop.updates or stop.time."
        )
    elif summary.status != "finished":
        yield f"The run will not finish. {summary.reason}"
    elif reached and not any(reached):
        yield (
            f"The run ends early, after {counted(summary.rounds, 'round')} and before any limit in "
            f"'stop'. {summary.reason}"
        )
    if stop.accuracy or stop.target is not None:
        key = "stop.accuracy" if stop.accuracy else "stop.target"
        yield f"A plan cannot know when {key} is reached. The run may end sooner."


def about_the_devices(run: RunCreated, rehearsal: Rehearsal) -> Iterator[str]:
    summary = rehearsal.summary
    spent = {
        device.name: at
        for device in summary.devices
        if Reason.BUDGET_SPENT in device.dropouts_by_reason
        and device.absence != "cap_reached"
        and (at := rehearsal.retired_at.get(device.name, summary.seconds)) < summary.seconds
    }
    if spent:
        yield (
            f"The privacy budget of {some_of(sorted(spent, key=spent.__getitem__))} ends early: "
            f"the first after {duration(min(spent.values()))} of {duration(summary.seconds)}. "
            "Raise privacy.budget or privacy.noise_multiplier if all are to train to the end."
        )
    if silent := [device.name for device in summary.devices if not device.updates]:
        yield f"No update from {some_of(silent)} reaches the model."
    if late := [d.name for d in summary.devices if Reason.DEADLINE in d.dropouts_by_reason]:
        yield f"Updates from {some_of(late)} miss strategy.deadline or timeouts.update."
    settings = run.experiment.simulation
    if unknown := [d.name for d in run.devices if not find_profile(settings, d.name, d.profile)]:
        yield (
            f"There is no profile for {some_of(unknown)}, so {DEFAULT_PROFILE} is used. Set "
            "simulation.profiles to a file from `flowerbed fleet bench` or `flowerbed twin`."
        )


def uneven_epsilon(plan: Plan) -> str | None:
    spent = {device.name: device.epsilon for device in plan.devices if device.epsilon}
    if not (plan.privacy and spent) or plan.filter:
        return None
    most, least = max(spent, key=spent.__getitem__), min(spent, key=spent.__getitem__)
    if spent[most] < UNEVEN_EPSILON * spent[least]:
        return None
    return (
        f"ε is uneven: {epsilon_text(spent[most])} on {most} against {epsilon_text(spent[least])} "
        f"on {least} ({epsilon_terms(plan.privacy)}). Set privacy.budget to limit it."
    )


def about_privacy(plan: Plan) -> Iterator[str]:
    if plan.filter:
        yield "The run adapts its noise, so a device may spend its whole budget. Quote the budget."
    if uneven := uneven_epsilon(plan):
        yield uneven


def about_memory(plan: Plan) -> Iterator[str]:
    if short := [
        device.name
        for device in plan.devices
        if device.board_memory_bytes and (device.memory_bytes or 0) > device.board_memory_bytes
    ]:
        yield (
            f"The agent may need more RAM than {some_of(short)} has. Choose a smaller model, or "
            "upload without compression or secure aggregation."
        )


def about_twins(run: RunCreated, plan: Plan) -> Iterator[str]:
    changed = [
        planned.name
        for device, planned in zip(run.devices, plan.devices, strict=True)
        if device.simulated and device.simulated.engine not in (None, planned.engine)
    ]
    if changed:
        yield (
            f"The profile of {some_of(changed)} was fitted with another training engine, whose "
            "speed differs. Fit it from a run with the same privacy and training.engine."
        )
