"""QA-HFL (Hussain, Sohail and Khan): an encoder for each tier of device, fused on the server."""

from collections import Counter
from functools import partial

from flowerbed.arrays import Arrays, part_of
from flowerbed.errors import InputError
from flowerbed.experiment.settings import MIN_SECURE_COHORT
from flowerbed.strategy import Strategy
from flowerbed_server.strategies.entry import Entry, Setup
from flowerbed_server.strategies.qa_hfl.options import QaHflOptions, part_of_tier
from flowerbed_server.strategies.qa_hfl.schedule import TwoExchanges
from flowerbed_server.strategies.qa_hfl.selection import seats
from flowerbed_server.strategies.schedules.synchronous import check_secure_cohort


def build(setup: Setup, options: QaHflOptions) -> Strategy:
    from flowerbed_server.strategies.qa_hfl.rule import Fuse  # imports torch

    experiment = setup.experiment
    privacy, secure = experiment.privacy, experiment.strategy.secure_aggregation
    if experiment.task.name != "image" or not (experiment.task.model or "").startswith("tiered"):
        raise InputError(
            "qa-hfl needs one encoder for each tier. Use 'task: {name: image, model: tiered}'."
        )
    if privacy and not (privacy.budget and experiment.stop.rounds):
        raise InputError(
            "qa-hfl spreads a budget over the rounds. Give privacy.budget and stop.rounds."
        )
    if any(".classifier." not in f"{layer}." for layer in experiment.strategy.personal_layers):
        raise InputError(
            "Under qa-hfl, devices must share the layers that compute features. Only a classifier, "
            "such as encoders.low.classifier, can be in strategy.personal_layers."
        )
    if options.features == "records" and (privacy or secure):
        raise InputError(
            "'features: records' sends each record's features, so it works with neither privacy "
            "nor secure aggregation. Remove strategy.features, or set it to 'sums'."
        )
    each_record = (options.features or ("sums" if privacy or secure else "records")) == "records"
    fewest = MIN_SECURE_COHORT if secure else 1
    for tier, count in seats(Counter(setup.tiers.values()), options.fraction, fewest).items():
        if secure:
            check_secure_cohort(count, f"the {tier} tier")
    return Strategy(
        TwoExchanges(setup, options, each_record=each_record, fewest=fewest),
        Fuse(setup, options),
        adaptive=privacy is not None,
        secure_quorum=MIN_SECURE_COHORT,
        parts={device: part_of_tier(tier) for device, tier in setup.tiers.items()},
        exposes_records=each_record,
        check=partial(_check_sizes, setup, options),
    )


def _check_sizes(setup: Setup, options: QaHflOptions, model: Arrays) -> None:
    for tier in set(setup.tiers.values()):
        limits = options.of(tier)
        size_mb = sum(array.nbytes for array in part_of(model, part_of_tier(tier)).values()) / 1e6
        if size_mb > limits.max_model_mb:
            raise InputError(
                f"The {tier} tier's encoder has {size_mb:.3g} MB, and its limit is "
                f"{limits.max_model_mb:g}. Lower task.size, or raise strategy.{tier}.max_model_mb."
            )


ENTRY = Entry(
    build,
    QaHflOptions,
    default_model="tiered",
    private_defaults={"distillation": 0},  # from experiments/qa-hfl-private-tuning.yaml
    needs_tiers=True,
    varies_work=True,
    secure_aggregation=True,
    group_privacy=False,
)
