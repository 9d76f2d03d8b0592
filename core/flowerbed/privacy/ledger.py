"""A device's record of what it has released, and the budgets that it enforces."""

from pathlib import Path

from flowerbed.errors import FlowerbedError
from flowerbed.privacy.accounting import DeviceAccountant, require_full_batches
from flowerbed.privacy.caps import Cap, covers
from flowerbed.privacy.filters import run_epsilon
from flowerbed.privacy.ledger_log import Charge, open_ledger_log
from flowerbed.privacy.lifetime import lifetime_epsilon
from flowerbed.privacy.releases import Budget, Release, merged


class BudgetSpentError(FlowerbedError):
    """The release would pass the run's budget or the board's cap. Nothing was charged."""


class CapReachedError(BudgetSpentError):
    """What is spent is the board's lifetime cap, and not the run's budget."""


class Ledger:
    """Holds no state: every call locks, reads and checks the files.

    It also keeps a small file, FOLDER.begun, beside its folder.
    """

    def __init__(self, folder: Path, cap: Cap | None = None) -> None:
        self._folder = folder.absolute()
        self._cap = cap

    def charge(
        self,
        run: str,
        release: Release,
        *,
        budget: Budget | None,
        accountant: DeviceAccountant,
        adaptive: bool = False,
        sent_data: bool = False,
    ) -> None:
        """Store the release before its steps run, unless it would pass the budget or the cap."""
        charge = Charge(run=run, release=release, sent_data=sent_data)
        with open_ledger_log(self._folder, writing=True) as log:
            charges = [*log.charges(), charge]
            if self._cap and covers(self._cap, sent_data=sent_data):
                check_cap(charges, self._cap)
            ours = [each.release for each in charges if each.run == run]
            if accountant == "exact":
                require_full_batches(ours)
            if budget:
                _check_budget(ours, budget, accountant, adaptive)
            log.append(charge)

    def releases(self, run: str) -> tuple[Release, ...]:
        """Return all that the run was charged, with like releases merged."""
        return merged(charge.release for charge in self._charges() if charge.run == run)

    def lifetime_steps(self) -> int:
        return sum(charge.release.steps for charge in self._charges())

    def lifetime_epsilon(self) -> float | None:
        """Return what the cap's filter has counted over all runs, or None with no cap."""
        return lifetime_epsilon(self._charges(), self._cap) if self._cap else None

    def _charges(self) -> list[Charge]:
        with open_ledger_log(self._folder, writing=False) as log:
            return log.charges()


def check_cap(charges: list[Charge], cap: Cap) -> None:
    after = lifetime_epsilon(charges, cap)
    if not after <= cap.epsilon:
        raise CapReachedError(
            f"This update would take the board's lifetime ε to {after:.4g}, past its cap of "
            f"{cap.epsilon:g} (δ = {cap.delta:g}, Rényi filter). More noise costs less; "
            "only provisioning can change the cap."
        )


def _check_budget(
    releases: list[Release], budget: Budget, accountant: DeviceAccountant, adaptive: bool
) -> None:
    after = run_epsilon(releases, budget, accountant, adaptive=adaptive)
    if not after <= budget.epsilon:
        raise BudgetSpentError(
            f"This update would take ε to {after:.4g}, past the run's budget of "
            f"{budget.epsilon:g} (δ = {budget.delta:g}, {accountant}). "
            "For more updates, raise privacy.budget or the noise in a new run."
        )
