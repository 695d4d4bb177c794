"""Coarse-to-fine search for the penalty μ with the minimum validation error."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .._utils.validation import require_choice

_INITIAL_CANDIDATE_COUNT = 4
_REFINEMENT_COUNT = 2


def get_round_count(search: str) -> int:
    """Return the number of search rounds for `search`, which is "coarse" or "exhaustive"."""
    require_choice("search", search, ("coarse", "exhaustive"))
    return 1 if search == "exhaustive" else 1 + _REFINEMENT_COUNT


def select_next_candidates(mus: Sequence[float], errors: Mapping[float, float], search: str) -> list[float]:
    """Return the values of `mus` to fit next. `errors` maps each μ fitted so far to its validation error.

    The coarse search begins with four log-spaced values. Each later round takes the geometric midpoints of
    the two intervals adjacent to the best μ, for at most eight fits in total.
    """
    if not errors:
        if search == "exhaustive" or len(mus) <= _INITIAL_CANDIDATE_COUNT:
            return list(mus)
        positive_mus = [mu for mu in mus if mu > 0]
        targets = np.geomspace(min(positive_mus), max(positive_mus), _INITIAL_CANDIDATE_COUNT)
        return sorted({_find_nearest(positive_mus, target) for target in targets})
    best_mu = min(sorted(errors), key=lambda mu: errors[mu])
    left = max((mu for mu in errors if mu < best_mu), default=-math.inf)
    right = min((mu for mu in errors if mu > best_mu), default=math.inf)
    candidates = []
    for low, high in [(left, best_mu), (best_mu, right)]:
        untested = [mu for mu in mus if low < mu < high]
        if untested:
            midpoint = math.sqrt(max(low, 0) * min(high, max(mus)))
            candidates.append(_find_nearest(untested, midpoint))
    return candidates


def _find_nearest(candidates: Sequence[float], target: float) -> float:
    return min(candidates, key=lambda mu: round(abs(mu - target), 12))
