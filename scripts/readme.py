"""Write the README's figures from the kept results: ``python -m scripts.readme``."""

import math
import re
from pathlib import Path

from book.generated import Generated, write_pages
from book.replication import table

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end of figures -->)", re.DOTALL)
HEDGED = {
    "Hedged equity": "60 equity options, barriers, autocalls and hedges",
    "Hedged rates": "51 QuantLib swaps and swaptions, on the Treasury curve",
    "Far knock-ins": "The equity book with six far knock-ins",
}
BOOKS = {
    "Equity": "Equity derivatives, some priced by QuantLib",
    "Rates": "Rates, on the Treasury curve",
    "Rough": "Near expiries and barriers, with Monte Carlo prices",
}
CALLS = {  # each one's cases and peers
    "risk_report on an Engine": ("250 to 1,000 scenarios of the rates book", "full revaluation"),
    "reverse_stress on pricers of 20 ms": ("1 to 3 losses", "warm-started SLSQP"),
    "reverse_stress on instant pricers": ("1 to 3 losses", "warm-started SLSQP"),
    "KernelRegressor.fit": ("20 to 500 rows", "scikit-learn, SMT"),
    "KernelRegressor.predict, in bulk": ("100,000 points", "SciPy, scikit-learn, SMT"),
    "Garch.fit": ("250 to 5,000 days", "arch"),
    "mean_variance": ("5 to 500 assets", "compiled cvxpy"),
    "Riemannian mean": ("5 to 200 assets", "pyRiemann"),
    "ConditionalGenerator": ("200 to 20,000 rows", "a quantile forest, scikit-learn"),
}


class Figures(Generated):
    """One method for each block of the README."""

    def measured(self, *words: str) -> list[float]:
        """The benchmarks' figures whose names hold all these words."""
        found = [t["measured"] for t in self.targets if all(word in t["what"] for word in words)]
        if not found:
            raise LookupError(f"No benchmark is named with {words}; run `make bench`.")
        return found

    def historical(self) -> str:
        def row(book: str) -> list[str]:
            exact, valuations, error, scenarios, calls = (
                self.measured(f"{book}{what}")[0]
                for what in (
                    ": exact books",
                    ": valuations a trade",
                    ": RMSE of the PnL",
                    ", as an Engine: scenarios",
                    ", as an Engine: calls",
                )
            )
            engine = f"{scenarios:.0f} in {calls:g} calls"
            return [f"{exact:.0f} of 20", f"{valuations:.0f}", f"{error:.1f}%", engine]

        header = ["Hedged books", "Exact", "Valuations a trade", "PnL's RMSE", "Engine's scenarios"]
        ratios = self.measured("Hedged", "the cheapest exact rival's")
        (knock_ins,) = self.measured("knock-ins", "the cheapest exact rival's")
        return (
            f"{table(header, [[text, *row(book)] for book, text in HEDGED.items()])}\n\n"
            "Each row is 20 seeded books, on 250 or 500 scenarios of one or ten days. Counts are "
            "medians, and the RMSE\nis the worst, as a share of the PnL's standard deviation. A "
            "rival that is told how much of its tail to\nreprice can be cheaper: on four books a "
            f"row, kfin takes {min(ratios):.1f} to {max(ratios):.1f} times the valuations of the "
            f"best of\nGaussian processes, delta-gamma and Chebyshev, and {knock_ins:.1f} times "
            "with the knock-ins."
        )

    def books(self) -> str:
        def row(book: str) -> list[str]:
            return [
                f"{self.measured(f'{book} book, defaults', what)[0]:.2g}%"
                for what in ("valuations", "RMSE", "VaR")
            ]

        header = ["60 trades, 10,000 scenarios", "Valuations", "PnL's RMSE", "VaR, shortfall"]
        ratio = max(self.measured("RMSE ÷ the best rival's"))
        return (
            f"{table(header, [[text, *row(book)] for book, text in BOOKS.items()])}\n\n"
            "Each is the worst of four seeded books, against full revaluation. On those books at "
            f"45 valuations a\ntrade, the RMSE is at most {ratio:.2f} times that of the best of "
            "Gaussian processes, splines, Chebyshev and\ndelta-gamma."
        )

    def reverse(self) -> str:
        (three,) = (one for one in self.targets if "at three losses: median calls" in one["what"])
        median, worst = (
            self.measured(f"1 to 3 losses, defaults: {end} calls")[0] for end in ("median", "worst")
        )
        return (
            f"Three losses take a median of {three['measured']:.0f} pricer calls, where "
            f"warm-started SLSQP takes {three['goal']:.0f}, on 15 seeded\npositions in 5 to 20 "
            "stocks. Ours also give each loss's frequency and its split by factor. On 45\n"
            f"positions with one to three losses, we take {median:.2f} times SLSQP's calls at the "
            f"median, and {worst:.1f} at worst."
        )

    def papers(self) -> str:
        one, two, three, four, five = (run["values"] for run in self.runs.values())
        var = self.measured("equal weights: quantile loss over per asset")
        rows = [
            [
                "[Extrapolation](notebooks/01_extrapolation.ipynb)",
                f"From {one['size']} calls, an RMSE of {one['best_rmse']:.1f} bp with the best of "
                f"four kernels and {one['worst_rmse']:.0f} with the worst "
                f"(Taylor: {one['taylor_best']:.0f})",
                f"Under {math.ceil(1000 * one['surrogate_rmse']) / 1000} bp, with Greeks",
            ],
            [
                "[Reverse stress](notebooks/02_reverse_stress.ipynb)",
                f"With the best kernel, scenarios miss their PnL by {two['paper_error']:.0f} bp "
                "(RMSE)",
                f"The most plausible scenario found, within {two['stress_error']:g} bp",
            ],
            [
                "[GARCH generation](notebooks/03_garch_generation.ipynb)",
                f"At its best, the generator keeps {three['volatility_kept']:.0%} of three stocks' "
                f"volatility and {two['kept_of_20']:.0f}% of twenty's. Once that is restored, its "
                f"VaR has {three['paper_ratio']:.2f} times the quantile loss of filtered "
                "historical simulation",
                f"{three['loss_ratio']:.2f} times that loss. On the benchmarks' {len(var)} "
                f"markets, {min(var):.2f} to {max(var):.2f}",
            ],
            [
                "[Conditional portfolios](notebooks/04_conditional_portfolios.ipynb)",
                f"Sharpe ratios of {four['capm_look_ahead']:.1f} and "
                f"{four['indicator_look_ahead']:.1f}, by looking at the day being traded, which "
                f"gives a linear regression {four['linear_look_ahead']:.0f}. With the past alone, "
                f"{four['capm_past']:.1f} and {four['indicator_past']:.1f}",
                f"With the past alone, {four['capm_sharpe']:.1f} and "
                f"{four['indicator_sharpe']:.1f}, against {four['plain_sharpe']:.1f} unconditioned",
            ],
            [
                "[cCorrGAN](notebooks/05_ccorrgan.ipynb)",
                "At the published size, by our training recipe, a classifier tells its matrices "
                f"from real ones with an AUC of {five['gan_auc']:.2f}. Their energy distance to "
                f"later dates is {five['gan_later']:.1f}",
                f"An AUC of {five['market_auc']:.2f}, and a distance of "
                f"{five['market_later']:.1f}. Replayed real matrices have "
                f"{five['replay_later']:.1f}, and two later periods are {five['real_later']:.1f} "
                "apart",
            ],
        ]
        header = ["Notebook", "The paper's method", "kfin's default"]
        return f"{self.verdict_counts()}\n\n{table(header, rows)}"

    def speed(self) -> str:
        families = self.families()
        ends = ("median", "worst")
        rows = [
            [call, *setting, *(f"{families[call][end]['measured']:.2g}×" for end in ends)]
            for call, setting in CALLS.items()
        ]
        header = ["Times as fast", "On", "As the fastest of", "Median", "Worst"]
        general, structured, worst = (
            self.measured(f"RMSE ÷ KernelRegressor's{kind}")[0]
            for kind in (", general", ", functions with a structure", ": worst")
        )
        return (
            f"{table(header, rows)}\n\n"
            "From the same points, the best peer's error is a median "
            f"{general:.2f} times the regressor's on 24 seeded general\nfunctions, and "
            f"{structured:.0f} times on 36 with a structure that it looks for. At worst it is "
            f"{worst:.2g} times."
        )


def written(readme: str) -> str:
    """The README with every block as the kept results now have it."""
    figures = Figures(ROOT / "book")
    return BLOCK.sub(lambda block: f"{block[1]}{getattr(figures, block[2])()}\n{block[3]}", readme)


if __name__ == "__main__":
    path = ROOT / "README.md"
    path.write_text(written(path.read_text(encoding="utf-8")), encoding="utf-8")
    write_pages(ROOT / "book")
