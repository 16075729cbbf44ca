"""Write the simulated plate of `biascal calibrate --example`, beside this file."""

from pathlib import Path

import numpy as np
import pandas as pd

from biascal import standards
from biascal.book.simulation.plates import PlateDesign, simulate_plate
from biascal.defaults import SEED

DESIGN = PlateDesign(
    controls=3, blanks=2, samples=91, others=272, contaminants=20, least_biomass=0.01, effect=0.6
)


def main(folder: Path) -> None:
    plate = simulate_plate(DESIGN, np.random.default_rng(SEED))
    taxa = [
        *standards("zymo-d6300-16s")["taxon"],
        *(f"Simulated taxon {number}" for number in range(1, DESIGN.others + 1)),
        *(f"Simulated contaminant {number}" for number in range(1, DESIGN.contaminants + 1)),
    ]
    samples = [f"sample-{number:02}" for number in range(1, DESIGN.samples + 1)]
    ids = pd.Index(["mock-1", "mock-2", "mock-3", "blank-1", "blank-2", *samples], name="sample")
    group = ["", "", "", "", "", *np.where(plate.treated[5:], "treated", "control")]
    tables = {
        "counts": pd.DataFrame(plate.reads.astype(int), ids, taxa),
        "nominal": pd.DataFrame(plate.nominal, ids[:3], taxa).iloc[:, : DESIGN.members],
        "samples": pd.DataFrame({"Group": group, "DNA": 20 * plate.biomass}, ids),
        "truth": pd.DataFrame(plate.truth[5:], ids[5:], taxa),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"simulated-{name}.csv", float_format="%.3g", lineterminator="\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
