"""How long an update takes a simulated board. All chance comes from the instruction's seed."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowerbed.experiment.profiles import PaceChange, Profile
from flowerbed.protocol.measures import Transfer


@dataclass(frozen=True)
class Timing:
    """One exchange: the instruction travels, the device trains, and its reply travels."""

    profile: Profile
    train_seconds: float
    link_factor: float  # above 1 the link is slower than usual
    bytes_down: int

    @property
    def seconds_until_trained(self) -> float:
        return self.profile.overhead_seconds + self.one_way(self.bytes_down) + self.train_seconds

    def one_way(self, size_bytes: int) -> float:
        sending = 8 * size_bytes / self.profile.link_bits_per_second
        return self.link_factor * (self.profile.round_trip_seconds / 2 + sending)

    def transfer(self, bytes_up: int) -> Transfer:
        return Transfer(
            seconds=self.one_way(self.bytes_down) + self.one_way(bytes_up),
            round_trip_seconds=2 * self.one_way(0),
            bytes_down=self.bytes_down,
            bytes_up=bytes_up,
        )


def draw_timing(profile: Profile, epochs: float, bytes_down: int, seed: int | str) -> Timing:
    chance = random.Random(f"timing/{seed}")
    compute, link = _factor(chance, profile.compute_jitter), _factor(chance, profile.link_jitter)
    return Timing(profile, profile.epoch_seconds * epochs * compute, link, bytes_down)


def at_changing_pace(timing: Timing, issued_at: float, changes: Sequence[PaceChange]) -> Timing:
    """A change of pace holds for the rest of an update that it falls in."""
    now = began = issued_at + timing.seconds_until_trained - timing.train_seconds
    left, slowdown = timing.train_seconds, 1.0
    for change in sorted(changes, key=lambda change: change.at):
        if change.at >= now + left * slowdown:
            break
        left -= max(0.0, change.at - now) / slowdown
        now, slowdown = max(now, change.at), change.slowdown
    return replace(timing, train_seconds=now - began + left * slowdown) if changes else timing


def _factor(chance: random.Random, spread: float) -> float:
    """Draw from the log-normal with a mean of 1 and that standard deviation."""
    variance = math.log1p(spread**2)
    return chance.lognormvariate(-variance / 2, math.sqrt(variance))
