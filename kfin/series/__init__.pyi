from .arma import Arma as Arma
from .garch import Garch as Garch
from .local_volatility import LocalVolatility as LocalVolatility
from .maps import Differences as Differences
from .maps import LogReturns as LogReturns
from .maps import SimpleReturns as SimpleReturns
from .paths import PathModel as PathModel
