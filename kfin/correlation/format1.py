"""Open the correlation models that were saved in format 1."""

from kfin.correlation.gan.model import CorrGAN
from kfin.correlation.generation.generator import CorrelationGenerator
from kfin.storage import restore


def _with_stream(old: dict[str, object]) -> dict[str, object]:
    """`rng` was both the setting and the stream that samples continue."""
    return old | {"stream_": old["rng"]} if "shares_" in old else old


UPGRADES = {
    "CorrelationGenerator": lambda old: restore(CorrelationGenerator, **_with_stream(old)),
    "CorrGAN": lambda old: restore(CorrGAN, **_with_stream(old)),
}
