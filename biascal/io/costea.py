"""Phases 2 and 3 of Costea et al. 2017 (doi:10.1038/nbt.3960), as processed by M. McLaren."""

import warnings

import pandas as pd

from biascal.experiment import Experiment
from biascal.io.lineage import GENUS, parse
from biascal.io.public import public_file

PRESENT_ABOVE = 1000  # reads, summed over a specimen's runs


def phase2() -> Experiment:
    """The slides' table: 82 runs of two stool specimens by 126 mOTUs, in the order of their ids.

    A taxon's reads are kept only in the specimens where it has over `PRESENT_ABOVE` of them.
    The sheet has Specimen, Protocol, Lab, Library, and Cell (a lab and a protocol).
    """
    runs = pd.read_csv(public_file("costea2017-phases23-sample-data.csv"), dtype=str, index_col=0)
    runs = runs[runs["Phase"] == "2"]
    sheet = runs.rename(columns={"Individual": "Specimen", "SI_sample": "Library"})
    sheet = sheet[["Specimen", "Protocol", "Lab", "Library"]]
    sheet = sheet.assign(Cell=sheet["Lab"] + "-" + sheet["Protocol"])

    table = pd.read_csv(public_file("costea2017-counts.motus"), sep="\t", skiprows=2, index_col=0)
    table = table.drop(index="-1").rename(columns=lambda name: name.split("-")[0])
    counts = table[runs["Run_accession"]].T.set_axis(runs.index).rename_axis(columns=None)
    present = counts.groupby(sheet["Specimen"]).transform("sum") > PRESENT_ABOVE
    taxa = sorted(counts.columns[present.any()], key=lambda name: name.rpartition("[")[2])
    counts = counts[taxa].where(present[taxa], 0).astype(float)
    return Experiment(counts, "counts", counts.iloc[:0], sheet, sheet["Protocol"])


def phase2_libraries() -> Experiment:
    """The same with each library's repeated runs summed, which leaves 74 rows."""
    runs = phase2()
    counts = runs.counts.groupby(runs.sheet["Library"]).sum()
    sheet = runs.sheet.groupby("Library").first()
    return Experiment(counts, "counts", counts.iloc[:0], sheet, sheet["Protocol"])


def phase2_genera(taxa: pd.Index) -> pd.Series:
    """The genus in each mOTU's name; missing where the name stops at a higher rank."""
    genera = pd.Series([parse(name).ranks[GENUS] for name in taxa], taxa)
    return genera.mask(genera.str.contains(r"ales$|aceae$|^Firmicutes$|(?i:^bacteri)"))


def phase3() -> Experiment:
    """MetaPhlAn2 species profiles of 29 samples under three protocols, which are the batches.

    A mock of ten members, counted by cell, was run alone (`Individual == "M"`) and spiked into
    stool. Every sample holds it, so every sample has a nominal row, which covers the ten only.
    """
    runs = _r_table("costea2017_sample_data").astype(str).set_index("Sample")
    shares = _species()[runs["Run_accession"]].T.set_axis(runs.index).astype(float)
    shares = shares.div(shares.sum(axis=1), axis=0)

    mock = _r_table("costea2017_mock_composition")
    cells = mock.groupby("Taxon")["bacterial cells in spike in Mix"].mean()
    nominal = pd.DataFrame([cells / cells.sum()] * len(runs), index=runs.index)
    nominal = nominal.reindex(columns=shares.columns, fill_value=0.0)
    sheet = runs[["Individual", "Protocol"]]
    return Experiment(shares, "relative", nominal, sheet, sheet["Protocol"])


def phase3_lineages() -> pd.DataFrame:
    """Each Phase 3 species' genus and family, where MetaPhlAn2 names them."""
    ranks = _species()["Clade"].str.extract(r"f__(?P<family>[^|]*)\|g__(?P<genus>[^|]*)")
    return ranks.mask(ranks.apply(lambda rank: rank.str.contains("noname|unclassified", na=True)))


def _species() -> pd.DataFrame:
    clades = _r_table("costea2017_metaphlan2_profiles")
    names = clades["Clade"].astype(str).str.extract(r"\|s__([^|]*)$")[0]
    # The mock's table has this species under its older name.
    names = names.replace("Peptoclostridium_difficile", "Clostridium_difficile")
    return clades.set_axis(names.tolist())[names.notna().to_numpy()]


def _r_table(name: str) -> pd.DataFrame:
    import rdata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a tibble's R classes have no Python counterpart
        return rdata.read_rda(public_file(f"{name}.rda"))[name].rename(columns=str)
