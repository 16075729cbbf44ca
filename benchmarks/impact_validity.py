"""How often `impact` reports a finding on real counts with random labels, and its power.

python -m benchmarks.impact_validity [STUDIES [SCENARIO ...]]
"""

import sys
import time

import pandas as pd

from biascal.book.simulation.null_studies import SCENARIOS, finding_rates, real_tables
from biascal.defaults import SEED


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


def run(studies: int = 50, scenarios: list[str] | None = None) -> list[dict]:
    start = time.process_time()
    rates = measure(studies, scenarios or list(SCENARIOS))
    print(
        rates.round(1).to_string(), rates.groupby(level=0).mean().round(1).to_string(), sep="\n\n"
    )
    return [{"work": f"{studies * len(rates):,} studies", "ours_s": time.process_time() - start}]


if __name__ == "__main__":
    print(run(*map(int, sys.argv[1:2]), scenarios=sys.argv[2:]))
