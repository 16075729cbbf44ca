"""How often `impact` reports a finding on real counts with random labels, and its power.

python -m benchmarks.impact_validity [STUDIES [SCENARIO ...]]
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control, mannwhitneyu

from biascal.book.simulation.null_studies import SCENARIOS, draw_study, finding_rates, real_tables
from biascal.defaults import SEED
from biascal.simplex import closure


def measure(studies: int, scenarios: list[str]) -> pd.DataFrame:
    """The percentage of studies with each kind of finding, by scenario, data and kind of table."""
    rows = {
        (scenario, name, "shares" if relative else "counts"): finding_rates(
            table, scenario, relative, studies, SEED
        )
        for name, table in real_tables().items()
        for scenario in scenarios
        for relative in (False, True)
    }
    return 100 * pd.DataFrame(rows).T.sort_index()


def wilcoxon_power(table: pd.DataFrame, studies: int) -> pd.Series:
    """The percentage of fourfold changes that Wilcoxon's test of the shares finds, for comparison.

    It is either told the taxon, or searches those that a quarter of the samples hold.
    """
    counts, found = table.to_numpy(int), []
    for rng in np.random.default_rng(SEED).spawn(studies):
        reads, sheet, target = draw_study(counts, "fourfold change", rng)
        common, second = (reads > 0).mean(axis=0) >= 0.25, sheet["Group"] == "1"
        shares, at = closure(reads)[:, common], common[:target].sum()
        p_values = mannwhitneyu(shares[second], shares[~second], method="asymptotic").pvalue
        found.append({"told": p_values[at], "searching": false_discovery_control(p_values)[at]})
    return 100 * (pd.DataFrame(found) <= 0.05).mean()


def run(studies: int = 10, scenarios: list[str] | None = None) -> list[dict]:
    start = time.process_time()
    rates = measure(studies, scenarios or list(SCENARIOS))
    print(
        rates.round(1).to_string(), rates.groupby(level=0).mean().round(1).to_string(), sep="\n\n"
    )
    print(pd.DataFrame({name: wilcoxon_power(t, studies) for name, t in real_tables().items()}))
    return [{"work": f"{studies * len(rates):,} studies", "ours_s": time.process_time() - start}]


if __name__ == "__main__":
    print(run(*map(int, sys.argv[1:2]), scenarios=sys.argv[2:]))
