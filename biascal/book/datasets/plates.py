"""Public data sets as a user would give them: `calibrate(**brooks())`, and so on."""

from typing import Any

import pandas as pd

from biascal.book.datasets.mixtures import BROOKS_FILES
from biascal.io.costea import phase3
from biascal.io.load import load_experiment, read_sheet
from biascal.io.public import public_file, public_files

_KARSTENS_MEMBERS = [f"ASV_{number}" for number in (1, 2, 3, 4, 5, 6, 7, 9)]


def brooks() -> dict[str, Any]:
    """Brooks et al. (2015): 80 cell mixtures of seven taxa, on two plates."""
    counts, nominal, samples = public_files(*BROOKS_FILES)
    read = load_experiment(counts, nominal=nominal, samples=samples, exclude=["Other"])
    return {"counts": read.counts, "nominal": read.nominal, "samples": read.sheet, "batch": "Plate"}


def costea() -> dict[str, Any]:
    """Costea et al. (2017), Phase 3: a mock of ten, alone and in stool, under three protocols."""
    read = phase3()
    tables = {"counts": read.counts, "nominal": read.nominal.loc[:, read.nominal.any()]}
    return tables | {"samples": read.sheet, "batch": "Protocol", "spike_in": True}


def karstens() -> dict[str, Any]:
    """Karstens et al. (2019): an even mock of eight, undiluted (D0) and in threefold steps."""
    counts = load_experiment(public_file("karstens_phyloseq.rda")).counts.sort_index()
    samples = pd.DataFrame({"input": 3.0 ** -counts.index.str[1:].astype(int)}, counts.index)
    nominal = pd.DataFrame(1 / len(_KARSTENS_MEMBERS), counts.index, _KARSTENS_MEMBERS)
    return {"counts": counts, "nominal": nominal, "samples": samples, "biomass": "input"}


def li() -> dict[str, Any]:
    """Li et al.: salmon gut, feed and water by genus, with five mocks and 21 blanks in two runs."""
    names = ("table.qza", "taxonomy.qza", "mock-expected.tsv", "metadata.tsv")
    paths = public_files(*(f"li2021-{name}" for name in names))
    files: dict[str, Any] = dict(
        zip(("counts", "taxonomy", "nominal", "samples"), paths, strict=True)
    )
    kind = read_sheet(files["samples"])["SampleType"]
    blanks = list(kind.index[kind.str.endswith("blank")])
    columns = {"batch": "RunID", "biomass": "DilutedDNAConcentration"}
    return files | columns | {"rank": "genus", "blanks": blanks}
