"""The files that a calibration leaves in its folder."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import pandas as pd

from biascal.io.biom_out import write_biom
from biascal.io.results import write_csv, write_large_csv
from biascal.plate.calibrated import Calibrated


def write_plate(
    result: Calibrated,
    folder: Path,
    report: bool = True,
    extras: Mapping[str, Iterator[pd.DataFrame]] | None = None,
) -> None:
    """Write every table, each of `extras` under its name, and the report unless told not to."""
    beginnings = {}
    for name, parts in (extras or {}).items():
        beginnings[name] = next(parts)
        write_large_csv(chain([beginnings[name]], parts), folder / f"{name}.csv")
    write_large_csv(result.calibrated_parts(), folder / "calibrated.csv")
    wide = result.wide.rename_axis(index="sample").reset_index(allow_duplicates=True)
    write_large_csv([wide], folder / "calibrated_wide.csv")
    if len(wide):
        write_biom(result.wide, folder / "calibrated.biom")
    tables = {
        "bias": result.bias,
        "controls": result.controls,
        "sample_summary": result.samples,
        "contaminants": result.contaminants,
        "batches": result.batches,
        "matches": result.matches,
    }
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    result.calibration.save(folder / "calibration.json")
    if report:
        from biascal.report.plate import plate_page  # matplotlib takes half a second to load

        (folder / "report.html").write_text(plate_page(result, beginnings), encoding="utf-8")
