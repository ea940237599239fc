"""Every number that decides a verdict, frozen under a version that bundles and watches name.

A released policy never changes. To change a rule, add a version and keep the old one.
"""

import math
from dataclasses import dataclass, field

from tracecap.checks.challenge.pattern import ChallengeRules
from tracecap.checks.replay.rules import ReplayRules
from tracecap.errors import newer_format


@dataclass(frozen=True)
class Policy:
    version: int = 1

    # Activity
    slices: int = 5
    """A window is cut into this many slices, and the next window starts one slice later."""
    frames_per_slice: int = 5
    idle_ceiling_w: float = 150.0
    idle_share_of_level: float = 2 / 3
    idle_share_of_ripple: float = 0.1
    busy_percentile: float = 90
    steady_ratio: float = 1.25
    dead_below_w: float = 3.0
    dead_share_of_floor: float = 0.4
    flat_share: float = 1e-6

    # Distance from the profile
    most_compared: int = 20_000
    compressed_beyond: float = 3.0
    """Robust standard deviations. Further out, no one feature may decide."""
    level_step: float = 0.15
    """A load this far (in its logarithm) outside the enrolled range adds one unit of distance."""
    finest_ripple: float = 1e-3
    least_shrinkage: float = 0.01
    copy_distance: float = 0.02
    most_copied_share: float = 0.05

    # Thresholds. However small the budget, they stay this close to the held-out runs.
    furthest_distance_ratio: float = 1.4
    furthest_odds_ratio: float = 2.0
    most_known_missed: float = 0.2
    fence_in_quartile_ranges: float = 3
    least_fence: float = math.log(2.5)
    fewest_runs: int = 3

    # The tail beyond the held-out runs
    fewest_for_tail: int = 8
    most_in_tail: int = 30
    furthest_reach: float = 1000
    """No score is called more than this many times rarer than the runs can show by count."""
    least_distance_slope: float = 0.3
    least_class_slope: float = 0.1

    # Episodes
    votes: int = 3
    voters: int = 5
    quiet_to_close: int = 10
    most_episodes: int = 200
    most_unfamiliar_share: float = 0.5
    inside_share: float = 0.9
    clock_slack_s: float = 1.0

    # Coverage
    quiet_margin: float = 2.0
    """A last quiet spell is believed if it is at most this many times any that ended in work."""
    sampled_below: float = 0.5
    """With less coverage, the verdict rests on the operator not knowing when samples are taken."""
    fewest_captures: int = 5
    least_spacing_variation: float = 0.2
    least_known_caught: float = 0.5

    replay: ReplayRules = field(default_factory=ReplayRules)
    challenge: ChallengeRules = field(default_factory=ChallengeRules)


POLICY = Policy()
"""The one that new audits use."""
UNNAMED = 1
"""The version of whatever was stored before policies had names."""


def policy_of(version: int, source: object) -> Policy:
    if version != POLICY.version:
        raise newer_format(source, "policy", version, POLICY.version)
    return POLICY
