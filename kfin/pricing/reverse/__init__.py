"""Reverse stress tests: which plausible market move would cost at least this much?

- `model` is the interface. It checks the `targets`, and puts each `question` to a `search`.
- `limits` and `space` map scenarios to a standard normal space, where `response` is their value.
- `metamodel` refines one of the `surfaces` that stand in for the pricer.
- `form` is the local search, `edges` the search past jumps, and `regions` the multi-start.
- `frequency`, `attribution` and `draws` give the rest of a `result`, and samples at one loss.
"""

from kfin.pricing.reverse.model import ReverseStress, reverse_stress
from kfin.pricing.reverse.result import StressResult
from kfin.pricing.reverse.space import MAX_DISTANCE

__all__ = ["MAX_DISTANCE", "ReverseStress", "StressResult", "reverse_stress"]
