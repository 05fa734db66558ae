"""Models saved in format 1."""

from kfin.series.maps.arma import Arma
from kfin.series.paths import PathModel
from kfin.storage import restore


def _path_model(old: dict) -> PathModel:
    """It drew from its `rng`, and had neither kinds nor a limit on its paths."""
    if "prices_" in old:
        kinds = ["price" if low > 0 else "rate" for low in old["prices_"].min()]
        old = old | {"stream_": old["rng"], "kinds_": kinds}
    return restore(PathModel, **old, kinds=None, limit=None)


def _arma(old: dict) -> Arma:
    """Its series started from their mean."""
    backcast = {"backcast_": 0 * old["mean_"]} if "mean_" in old else {}
    return restore(Arma, **old, **backcast, half_life=None)


UPGRADES = {"PathModel": _path_model, "Arma": _arma}
