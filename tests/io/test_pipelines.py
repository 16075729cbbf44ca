"""Small invented outputs of common pipelines. Most hold the numbers of `plain.csv`."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import biascal
from biascal import InputError
from biascal.io.biom_out import write_biom
from biascal.io.load import load_experiment

CASES = Path(__file__).parent / "cases"
PLAIN = pd.read_csv(CASES / "plain.csv", index_col=0).T
ZYMO = {"standard": "zymo-d6300-16s", "controls": ["M1", "M2", "M3"]}


@pytest.fixture(autouse=True)
def in_cases(monkeypatch):
    monkeypatch.chdir(CASES)


def shares(table):
    return np.asarray(table) / np.asarray(table).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("wf16s_species.tsv", {}),
        ("taxpasta_lineage.tsv", {}),
        ("taxpasta_all_ranks.tsv", {}),
        ("zymo_spizizenii.csv", {}),
        ("slash_species.tsv", {}),
        ("emu_combined.tsv", {}),
        ("all_column.tsv", {}),
        ("no_sample_metadata.biom", {}),
        ("bracken_folder", {}),
        ("bracken_folder/*.bracken", {}),
        (sorted((CASES / "bracken_folder").iterdir()), {}),
        ("otutab.txt", {"taxonomy": "ampliseq_tax.tsv", "rank": "species"}),
        ("otutab.txt", {"taxonomy": "otus.sintax", "rank": "genus"}),
        ("metaphlan4_no_yeast.tsv", {"standard": "zymo-d6300-genomes"}),
        ("plain.csv", {"nominal": "nominal_no_kingdom.tsv", "standard": None}),
    ],
)
def test_the_eight_members_have_the_plain_tables_shares(file, options):
    found = load_experiment(file, **ZYMO | options)
    assert list(found.ids) == list(PLAIN.index) and found.reads.shape == PLAIN.shape
    np.testing.assert_allclose(shares(found.counts), shares(PLAIN), atol=1e-4)
    assert found.nominal.any().tolist() == [True] * 8 + [False] * 3


@pytest.mark.parametrize(
    "file", ["wf16s_species.tsv", "taxpasta_lineage.tsv", "taxpasta_all_ranks.tsv"]
)
def test_rank_genus_gives_genera(file):
    expected = PLAIN.sum().rename(lambda species: species.split()[0])
    expected = expected.rename({"Lactobacillus": "Limosilactobacillus"})
    assert biascal.inspect(file, rank="genus").taxon_totals.to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("taxpasta_long.tsv", {}, (5, 11, 150_000, "counts")),
        ("kaiju_table.tsv", {}, (2, 12, 60_000, "counts")),
        ("long_two_keys.tsv", {}, (3, 8, 90_000, "counts")),
        ("rounded_rpm.csv", {}, (7, 11, 7e6, "relative")),
        ("emu_single_one_unassigned.tsv", {}, (1, 12, 29_881, "counts")),
        ("emu_single_rel-abundance.tsv", {}, (1, 12, 29_911, "counts")),
        ("kraken2.report", {}, (1, 3, 1000, "counts")),
        ("krakenuniq.txt", {}, (1, 2, 1000, "counts")),
        ("refseq.rds", {}, (3, 3, 1172, "counts")),
        ("scale.rds", {}, (3, 3, 1172, "counts")),
        ("ws_plain_fn.RData", {}, (2, 2, 1000, "counts")),
        ("r_json_tax.biom", {"rank": "genus"}, (3, 3, 1172, "counts")),
        ("gtdb_merged.txt", {"rank": "species"}, (3, 6, 300, "relative")),
        ("bracken_comb.txt", {"rank": "species"}, (2, 3, 514, "counts")),
        ("motus3.txt", {"exclude": ["-1"]}, (2, 2, 230, "counts")),
        ("motus3.txt", {"exclude": ["unassigned"]}, (2, 2, 230, "counts")),
    ],
)
def test_sizes_and_totals(file, options, expected):
    found = biascal.inspect(file, **options)
    assert (found.samples, found.taxa, found.total, found.kind) == expected


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("sylph_profile.tsv", "sylph-tax"),
        ("mothur.tax.summary", "tax.summary.*shared"),
        ("compressed.count_table", "compress=f"),
        ("log2.csv", "logarithms"),
    ],
)
def test_refused_by_name_with_the_remedy(file, message):
    with pytest.raises(InputError, match=message):
        biascal.inspect(file)


@pytest.mark.parametrize("file", ["meta-date.csv", "meta-readcount.csv"])
def test_dates_and_read_counts_are_no_taxa_whatever_their_header(saved, file):
    table = pd.read_csv(file, index_col=0)
    renamed = saved(table.rename(columns={table.columns[-1]: "v9"}).to_csv())
    for path in (file, renamed):
        assert list(load_experiment(path).taxa) == list(table.columns[:-1])


@pytest.mark.parametrize("summary", [np.sum, np.mean])
def test_a_sum_or_mean_of_the_samples_is_no_sample_whatever_its_header(summary):
    table = pd.concat([PLAIN, summary(PLAIN, axis=0).to_frame("Insgesamt").T])
    assert load_experiment(table.T).counts.to_dict() == PLAIN.to_dict()


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: np.log10(x + 1),
        lambda x: np.log2(1 + 1000 * x / np.quantile(x, 0.9, axis=1, keepdims=True)),
        lambda x: np.log1p(1e6 * shares(x)),
        lambda x: np.log(x + 1) - np.log(x + 1).mean(axis=1, keepdims=True),
        lambda x: np.sqrt(shares(x)),
        lambda x: np.arcsin(np.sqrt(shares(x))),
    ],
    ids=["log10", "log-CSS", "log-CPM", "clr", "Hellinger", "arcsine"],
)
@pytest.mark.parametrize("n_taxa", [12, 400])
def test_transformed_tables_are_refused_but_scaled_ones_are_shares(transform, n_taxa):
    rng = np.random.default_rng(n_taxa)
    reads = rng.multinomial(20_000, shares(np.exp(rng.normal(0, 2, (9, n_taxa)))))
    with pytest.raises(InputError, match="untransformed"):
        biascal.inspect(pd.DataFrame(transform(reads).round(4)).add_prefix("ASV"))
    for scale in (0.7, 60, 3000):
        scaled = scale * shares(reads) * rng.uniform(0.5, 1, (9, 1))
        assert biascal.inspect(pd.DataFrame(scaled).add_prefix("ASV")).kind == "relative"


def test_valid_utf8_is_never_read_as_anything_else():
    assert list(load_experiment("greek.csv").ids) == ["mock", "Δko-1"]


def test_a_console_that_lacks_a_letter():
    command = [sys.executable, "-m", "biascal", "inspect", "polish.csv"]
    path = os.pathsep.join(sys.path)
    env = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": path}
    assert rb"\u0142\u0105ka" in subprocess.check_output(command, env=env)


KRAKEN = [  # reads in the clade, reads of its own, rank, name
    (50, 50, "U", "unclassified"),
    (950, 3, "R", "root"),
    (947, 0, "D", "Bacteria"),
    (947, 7, "F", "Bacillaceae"),
    (900, 300, "G", "Bacillus"),
    (600, 100, "G1", "Bacillus subtilis group"),
    (500, 420, "S", "Bacillus subtilis"),
    (80, 80, "S1", "Bacillus subtilis subsp. subtilis"),
    (40, 40, "S", "Bacillaceae bacterium X1"),
]
BY_GENUS = {"Unassigned": 53, "unclassified Bacillaceae": 47, "Bacillus": 900}


@pytest.mark.parametrize("minimizers", ["", "\t9\t8"])
def test_kraken_reports_count_each_read_once(saved, tmp_path, minimizers):
    text = "".join(f"{a / 10}\t{a}\t{b}{minimizers}\t{r}\t1\t {x}\n" for a, b, r, x in KRAKEN)
    for sample in ("gut", "mock"):
        saved(text, f"{sample}.kraken2.report.txt")
    assert load_experiment(tmp_path).counts.loc["gut", "Bacillus subtilis"] == 500
    assert load_experiment(tmp_path, rank="genus").counts.loc["mock"].to_dict() == BY_GENUS
    saved("", "blank.kraken2.report.txt")
    assert biascal.inspect(tmp_path).sample_totals.to_dict() == {
        "gut": 1e3,
        "mock": 1e3,
        "blank": 0,
    }
    saved((CASES / "bracken_folder/M1.bracken").read_bytes(), "gut.bracken")
    with pytest.raises(InputError, match="mixes kinds of file"):
        load_experiment(tmp_path)


def test_taxpastas_rows_of_krakens_own_reads_do_not_overlap(saved):
    ranks = {"D": "superkingdom", "F": "family", "G": "genus", "S": "species", "S1": "strain"}
    rows = [
        f"{at}\t{name * bool(at)}\t{ranks.get(rank, 'no rank')}\t{own}\n"
        for at, (_, own, rank, name) in enumerate(KRAKEN)
    ]
    found = biascal.inspect(saved("taxonomy_id\tname\trank\tgut\n" + "".join(rows)), rank="genus")
    assert found.taxon_totals[found.taxon_totals > 0].to_dict() == BY_GENUS


def test_taxpastas_biom_says_which_rank_stands_where(tmp_path):
    write_biom(pd.DataFrame([[7, 9]], ["gut"], ["1386", "1423"]), path := tmp_path / "table.biom")
    with h5py.File(path, "r+") as file:
        file["observation/metadata"].pop("taxonomy", None)
        names = [["Bacteria", "Clade X", "Bacillus", x] for x in ("", "Bacillus subtilis")]
        file["observation/metadata/taxonomy"] = np.array(names, "S")
        file["observation/group-metadata/ranks"] = [b"superkingdom;clade;genus;species"]
    assert biascal.inspect(path, rank="genus").taxon_totals.to_dict() == {"Bacillus": 16}


def test_sintax_is_cut_at_its_confidence(saved):
    text = "Zotu1;size=9;\td:B(0.5),g:Bacillus(0.1)\t+\t\nZotu2;size=5;\td:B(1),g:Listeria(1)\t+\t"
    taxonomy = saved(text + "d:B,g:Listeria\nZotu3\td:B(1)\t-\td:B\n")
    table = pd.DataFrame({"Zotu1": [9], "Zotu2": [5]}, ["gut"])
    found = biascal.inspect(table, taxonomy=taxonomy, rank="genus")
    assert found.taxon_totals.to_dict() == {"Unassigned": 9, "Listeria": 5}


@pytest.mark.parametrize(
    "file", ["session.RData", "listed.rds", "summarized.rds", "tree_summarized.rds", "from_r.biom"]
)
def test_whole_studies_saved_by_r(file):
    found = load_experiment(CASES.parent / "fixtures" / file, rank="genus")
    assert found.counts.to_dict("list") == {"Bacillus": [127, 1500], "Listeria": [30, 45]}
    if not file.endswith("biom"):
        assert found.sheet.loc["001", "Plate":"Blank"].tolist() == ["A", "2024-01-05", "FALSE"]


def test_ids_match_across_rs_prefix_and_a_files_ending():
    found = load_experiment("r_names.csv", samples="r_names_sheet.csv", batch="run", **ZYMO)
    assert found.batch["X101.A"] == "a"
    files = PLAIN.set_axis([f"{id}.trim_1P.fastq" for id in ("M1", "M10", "M1_2", "S1", "S2")])
    sheet = pd.DataFrame({"Run": list("abcde")}, ["S2", "S1", "M1_2", "M10", "M1"])
    found = load_experiment(files, samples=sheet, batch="Run", **ZYMO | {"controls": ["M1"]})
    assert (list(found.batch), list(found.nominal.index)) == (list("edcba"), [files.index[0]])
    lanes = PLAIN.rename(index={"M1": "M1_L001", "M2": "M1_L002"})
    with pytest.raises(InputError, match="'M1' is not among"):
        load_experiment(lanes, **ZYMO | {"controls": ["M1"]})


def test_the_closing_studies_ids_and_lineages(public):
    found = load_experiment(
        public("vansyoc2022-asv-table.RData"),
        taxonomy=public("vansyoc2022-tax-table.RData"),
        samples=public("vansyoc2022-samples.txt"),
    )
    assert found.reads.shape == (148, 24_146) and found.reads.sum() == 13_486_669
    assert found.sheet.loc["M11.trim_1P.fastq", "Treatment"] == "NCP1"
    assert all(lineage.startswith("k__") for lineage in found.lineages)


def test_a_species_split_from_a_member_joins_it_only_where_the_controls_hold_it():
    found = load_experiment("bracken_spizizenii.tsv", **ZYMO)
    assert found.counts["Bacillus subtilis"].tolist() == PLAIN["Bacillus subtilis"].tolist()
    spiked = load_experiment("bracken_spizizenii.tsv", spike_in=True, **ZYMO)
    assert spiked.counts.equals(found.counts)
    saved = {"members": list(found.own_features), "own_features": found.own_features}
    assert load_experiment("bracken_spizizenii.tsv", **saved).counts.equals(found.counts)
    elsewhere = PLAIN.assign(**{"Bacillus spizizenii": [3, 0, 1, 900, 700]})
    assert load_experiment(elsewhere, **ZYMO).counts.to_dict() == elsewhere.to_dict()


def test_a_starved_member_beside_an_abundant_stranger_never_passes():
    starved = PLAIN.assign(**{"Listeria monocytogenes": 40, "x": [1500, 1600, 1500, 0, 0]})
    with pytest.raises(InputError, match="'Listeria innocua'"):
        load_experiment(starved.rename(columns={"x": "Listeria innocua"}), **ZYMO)
    verdict = biascal.calibrate(starved, **ZYMO).verdict
    assert verdict != "pass" and "'Listeria monocytogenes' got few" in "".join(verdict.reasons)


def test_a_genus_under_two_names_is_one_column():
    split = load_experiment("split_genus.tsv", rank="genus", **ZYMO)
    assert split.counts["Escherichia-Shigella"].tolist() == PLAIN["Escherichia coli"].tolist()
    options = ZYMO | {"controls": ["M1", "M2"], "taxonomy": "lacto_tax.csv", "rank": "genus"}
    assert load_experiment("lacto_counts.csv", **options).counts.iloc[0, 3] == 585 + 703


def test_genus_columns_keep_their_names():
    found = load_experiment("genus_counts.csv", **ZYMO | {"controls": ["M1", "M2"]})
    assert list(found.taxa) == list(pd.read_csv("genus_counts.csv", index_col=0))
    assert found.nominal.loc["M1", "Staphylococcus"] == pytest.approx(0.155)


def test_a_standards_members_that_cannot_be_expected_are_left_out():
    found = load_experiment("gut_standard.csv", **ZYMO | {"standard": "zymo-d6331-16s"})
    assert list(found.taxa[~found.nominal.any()]) == ["Enterococcus faecalis"]
    assert "'Clostridium perfringens'" in "".join(found.notices)
    fungi = pd.DataFrame(900, ZYMO["controls"], ["Saccharomyces", "Cryptococcus", "Fusarium"])
    found = load_experiment(fungi, **ZYMO | {"standard": "zymo-d6300-dna"})
    assert found.nominal.iloc[0].tolist() == [0.5, 0.5, 0]
    with pytest.raises(InputError, match="no feature matches 1"):
        load_experiment(PLAIN.drop(columns="Salmonella enterica"), **ZYMO)


def test_whole_number_parts_may_sum_to_anything():
    nominal = pd.DataFrame([[25, 25, 25, 24], [50, 25, 20, 3], [5, 5, 5, 35]], ZYMO["controls"])
    found = load_experiment(PLAIN, nominal=nominal.set_axis(PLAIN.columns[:4], axis=1))
    np.testing.assert_allclose(found.nominal.iloc[:, :4], shares(nominal))


@pytest.mark.parametrize(
    "text",
    [
        "species\tgenus\tsuperkingdom\ta\tb\nA bus\tA\tB\t600.3\t\nC dus\tC\tB\t400\t9\n\t\t\t0\t0",
        "tax_id\tgenus\tsuperkingdom\ta\tb\n12\tA\tB\t0.6\t\n13\tC\tB\t0.4\t1\n",
        "species\tbarcode01\tbarcode02\nA bus\t0.6\t\nC dus\t0.4\t1\n\t0.0\t0.0\n",
    ],
    ids=["reads", "ids", "split"],
)
def test_emus_combined_tables(saved, text):
    found = load_experiment(saved(text), rank="genus").counts
    np.testing.assert_allclose(shares(found[["A", "C"]]), [[0.6, 0.4], [0, 1]])


@pytest.mark.parametrize(
    "header", ["Sequences", "total_raw_reads", "reads after QC", "SamplingDay"]
)
def test_tallies_and_days_among_the_taxa(header):
    assert list(load_experiment(PLAIN.assign(**{header: 45_296})).taxa) == list(PLAIN)
    assert len(load_experiment(PLAIN.add_suffix("_reads")).taxa) == 11
