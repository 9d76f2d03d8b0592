"""The ε that a run's settings make of a device's releases."""

from collections.abc import Sequence

from flowerbed.experiment.settings import PrivacySettings
from flowerbed.privacy.accounting import epsilon
from flowerbed.privacy.filters import run_epsilon
from flowerbed.privacy.releases import Release


def enforced_epsilon(releases: Sequence[Release], privacy: PrivacySettings) -> float:
    """Return ε by the device's own accountant or, with `privacy.filter`, by that filter."""
    if privacy.filter and privacy.limit:
        return run_epsilon(releases, privacy.limit, privacy.device_accountant, adaptive=True)
    return epsilon((each.as_claimed for each in releases), privacy.delta, privacy.device_accountant)


def upload_epsilon(releases: Sequence[Release], privacy: PrivacySettings) -> float | None:
    """Under distributed noise, return the ε of a device's uploads if they were seen unmasked."""
    if privacy.noise == "local":
        return None
    return epsilon(releases, privacy.delta, privacy.device_accountant)


def within_budget(releases: Sequence[Release], privacy: PrivacySettings) -> bool:
    """Return whether a device's ledger would admit the releases. They may come in any order."""
    if (budget := privacy.limit) is None:
        return True
    # A ledger goes by a run's first release. Only the full batch of a scaling precedes unlike ones.
    in_order = sorted(releases, key=lambda release: release.sample_rate, reverse=True)
    spent = run_epsilon(in_order, budget, privacy.device_accountant, adaptive=privacy.filter)
    return spent <= budget.epsilon
