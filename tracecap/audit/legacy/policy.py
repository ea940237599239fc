"""The numbers of policy 1."""

import math
from dataclasses import dataclass

from tracecap.audit.policy import CommonPolicy


@dataclass(frozen=True)
class FirstPolicy(CommonPolicy):
    version: int = 1

    # Activity
    idle_ceiling_w: float = 150.0

    # Distance from the profile
    level_step: float = 0.15
    """A load this far (in its logarithm) outside the enrolled range adds one unit of distance."""
    least_shrinkage: float = 0.01

    # Thresholds. However small the budget, they stay this close to the held-out runs.
    furthest_distance_ratio: float = 1.4
    furthest_odds_ratio: float = 2.0
    fence_in_quartile_ranges: float = 3
    least_fence: float = math.log(2.5)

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
    most_unfamiliar_share: float = 0.5
    inside_share: float = 0.9


FIRST = FirstPolicy()
