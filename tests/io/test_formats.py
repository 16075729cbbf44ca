"""Each format, from small files written to its specification and from real ones."""

import csv
import gzip
import json
import zipfile
from io import BytesIO
from pathlib import Path

import biom
import numpy as np
import openpyxl
import pandas as pd
import pytest

import biascal
from biascal import InputError
from biascal.io.biom_out import write_biom
from biascal.io.load import load_experiment, read_sheet, sheet_numbers

FIXTURES = Path(__file__).parent / "fixtures"
TABLE = pd.DataFrame([[120, 30, 7], [0, 45, 1500]], ["001", "gut"], ["f1", "f2", "f3"])
LINEAGES = ["k__Bacteria;g__Bacillus", "k__Bacteria;g__Listeria", "k__Bacteria;g__Bacillus"]
GENERA = {"Bacillus": {"001": 127, "gut": 1500}, "Listeria": {"001": 30, "gut": 45}}


def read(source, **options):
    return load_experiment(source, **options).counts.to_dict()


def archive(files):
    with zipfile.ZipFile(data := BytesIO(), "w") as file:
        for path, content in files.items():
            file.writestr(path, content)
    return data.getvalue()


def artifact(type, files):
    about = {"id/metadata.yaml": f"uuid: id\ntype: {type}\n", "id/provenance/metadata.yaml": ""}
    return archive(about | {f"id/data/{name}": content for name, content in files.items()})


@pytest.fixture
def hdf5(tmp_path):
    write_biom(TABLE, tmp_path / "written.biom")
    return (tmp_path / "written.biom").read_bytes()


def test_real_files_give_their_published_answers(shared):
    with shared("files/SOURCES.tsv").open() as file:
        answers = list(csv.DictReader(file, delimiter="\t"))
    assert len(answers) >= 13
    for answer in answers:
        found = biascal.inspect(shared(f"files/{answer['file']}"))
        expected = [float(answer[key]) for key in ("n_samples", "n_taxa", "total")]
        assert [found.samples, found.taxa, found.total] == pytest.approx(expected), answer["file"]
        shares = answer["file"] in ("zymo_mock_l7_relative.qza", "metaphlan_merged.txt")
        assert found.kind == ("relative" if shares else "counts")


@pytest.mark.parametrize(
    "text",
    [
        "sample,f1,f2,f3\n001,120,30,7\ngut,0,45,1500\n",
        "# Constructed from biom file\n#OTU ID\t001\tgut\nf1\t120.0\t0.0\nf2\t30\t45\nf3\t7\t1500",
        '"","sample","f1","f2","f3"\n"1","001",120,30,7\n"2","gut",0,45,1500\n',
        "taxon,sample,reads\nf1,001,120\nf2,001,30\nf3,001,7\nf2,gut,45\nf3,gut,1500\n",
        "label\tGroup\tnumOtus\tf1\tf2\tf3\t\n0.03\t001\t3\t120\t30\t7\t\n0.03\tgut\t3\t0\t45\t1500\t",
        "Representative_Sequence\ttotal\t001\tgut\nf1\t120\t120\t0\nf2\t75\t30\t45\nf3\t1507\t7\t1500",
        "name\ttaxonomy_id\ttaxonomy_lvl\t001.bracken_num\t001.bracken_frac\tgut_num\tgut_frac\n"
        "f1\t1\tS\t120\t0.76\t0\t0\nf2\t2\tS\t30\t0.19\t45\t0.03\nf3\t3\tS\t7\t0.05\t1500\t0.97\n",
        "# motus version 3\n# call: motus merge\n#mOTU\tconsensus_taxonomy\tNCBI_tax_id\t001\tgut\n"
        "f1\tBacillus sp.\t1\t120\t0\nf2\tListeria sp.\tNA\t30\t45\nf3\tunassigned\tNA\t7\t1500\n",
    ],
    ids=["wide", "convert", "R", "long", "mothur", "count-table", "bracken", "motus"],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: archive({"t.txt": data})])
def test_text_formats(saved, text, pack):
    assert read(saved(pack(text.encode()), "table")) == TABLE.to_dict()


def test_r_write_table_gives_row_names_no_header(saved):
    path = saved('"gut" "soil"\n"ASV1" 3 4\n"ASV2" 5 6\n')
    assert read(path) == {"ASV1": {"gut": 3, "soil": 4}, "ASV2": {"gut": 5, "soil": 6}}


def test_mothur_cut_offs_are_never_mixed(saved):
    path = saved("label\tGroup\tnumOtus\tOtu1\tOtu2\nunique\ta\t2\t5\t6\n0.03\ta\t1\t11\n")
    with pytest.raises(InputError, match="`table`"):
        read(path)
    assert read(path, table="0.03") == {"Otu1": {"a": 11}}


def test_single_bracken_sample_takes_its_files_name(saved):
    text = (
        "name\ttaxonomy_id\ttaxonomy_lvl\tkraken_assigned_reads\tadded_reads\tnew_est_reads\t"
        "fraction_total_reads\nA b\t1\tS\t20\t3\t23\t0.7\nC d\t2\tS\t9\t1\t10\t0.3\n"
    )
    assert read(saved(text, "gut.bracken")) == {"A b": {"gut": 23}, "C d": {"gut": 10}}


CLADES = {
    "UNCLASSIFIED": 20,
    "k__Bacteria": 80,
    "k__Bacteria|g__Bacillus": 80,
    "k__Bacteria|g__Bacillus|s__Bacillus_subtilis": 50,
    "k__Bacteria|g__Bacillus|s__Bacillus_cereus": 30,
    "k__Bacteria|g__Bacillus|s__Bacillus_cereus|t__SGB1": 30,
}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("#SampleID\tMetaphlan2_Analysis", "{}\t{}"),
        ("ID\tgut\n#SampleID\tMetaphlan2_Analysis", "{}\t{}"),
        ("#mpa_vJun23\nclade_name\tgut", "{}\t{}"),
        (
            "#mpa_v30\n#/bin/metaphlan a.fq\n#9 reads processed\n#SampleID\tMetaphlan_Analysis\n"
            "#clade_name\tNCBI_tax_id\trelative_abundance\tadditional_species",
            "{}\t2|1386\t{}\t",
        ),
        (
            "#mpa_v30\n#SampleID\tMetaphlan_Analysis\n#clade_name\tclade_taxid\trelative_abundance"
            "\tcoverage\testimated_number_of_reads_from_the_clade",
            "{}\t2\t{}\t0.5\t1234",
        ),
    ],
)
def test_metaphlan_is_read_at_one_rank(saved, header, row):
    path = saved("\n".join([header, *(row.format(*clade) for clade in CLADES.items())]), "gut.txt")
    found = biascal.inspect(path)
    assert (found.format, found.kind) == ("MetaPhlAn", "relative")
    assert found.sample_totals.to_dict() == {"gut": 100}
    assert found.taxon_totals.tolist() == [20, 50, 30]
    assert read(path, rank="genus") == {"Unassigned": {"gut": 0.2}, "Bacillus": {"gut": 0.8}}


def test_metaphlan_in_gtdb_names_is_nested_but_unresolved_calls_are_not(saved):
    ranks = [f"{letter}__X" for letter in "dpcofgs"]
    rows = [";".join(ranks[: at + 1]) + "\t100\n" for at in range(7)]
    assert biascal.inspect(saved("#clade_name\trelative_abundance\n" + "".join(rows))).taxa == 1
    unresolved = "".join(rows[4:]).replace("100", "70")
    assert biascal.inspect(saved("taxon\tgut\n" + unresolved)).total == 210


@pytest.mark.parametrize(
    ("matrix_type", "data"),
    [
        ("dense", [[120, 0], [30, 45], [7, 1500]]),
        ("sparse", [[0, 0, 120.0], [1, 0, 30], [1, 1, 45], [2, 0, 7], [2, 1, 1.5e3]]),
    ],
)
def test_biom_json_with_its_metadata(saved, matrix_type, data):
    content = {
        "format": "Biological Observation Matrix 1.0.0",
        "rows": [
            {"id": id, "metadata": {"taxonomy": lineage.split(";")}}
            for id, lineage in zip(TABLE, LINEAGES, strict=True)
        ],
        "columns": [{"id": id, "metadata": {"Plate": at}} for at, id in enumerate(TABLE.index)],
        "matrix_type": matrix_type,
        "shape": [3, 2],
        "data": data,
    }
    found = load_experiment(saved(json.dumps(content, indent=1)), rank="genus", batch="plate")
    assert found.counts.to_dict() == GENERA
    assert found.batch.tolist() == ["0", "1"]


def test_written_biom_is_read_by_the_biom_package_and_by_us(saved, hdf5):
    path = saved(hdf5, "table.biom")
    table = biom.load_table(path)
    assert table.to_dataframe(dense=True).T.to_dict() == TABLE.to_dict()
    assert read(path) == read(table) == TABLE.to_dict()


def test_data_frames_in_every_layout():
    long = TABLE.rename_axis("sample").reset_index().melt("sample", var_name="taxon")
    sparse = TABLE.astype(pd.SparseDtype(float, 0))
    for frame in (TABLE, TABLE.rename_axis("sample").reset_index(), long, sparse):
        assert read(frame) == TABLE.to_dict()
    sheet = pd.DataFrame({"Plate": [1, 2]}, TABLE.index)
    assert read(TABLE.T, samples=sheet) == read(sparse.T, samples=sheet) == TABLE.to_dict()


def test_qiime_table_taxonomy_and_metadata(saved, hdf5):
    rows = "".join(f"{id}\t{lineage}\t0.9\n" for id, lineage in zip(TABLE, LINEAGES, strict=True))
    files = {"taxonomy.tsv": "Feature ID\tTaxon\tConfidence\n" + rows}
    taxonomy = saved(artifact("FeatureData[Taxonomy]", files), "taxonomy.qza")
    found = load_experiment(
        saved(artifact("FeatureTable[Frequency]", {"feature-table.biom": hdf5}), "table.qza"),
        taxonomy=taxonomy,
        rank="6",
        samples=saved("# note\nsample-id\tRun\n#q2:types\tnumeric\ngut\t2\n#old\t3\n001\t1\n"),
        batch="Run",
    )
    assert found.counts.to_dict() == GENERA
    assert found.batch.tolist() == ["1", "2"]
    with pytest.raises(InputError, match="goes with `taxonomy`"):
        read(taxonomy)


@pytest.mark.parametrize(
    "text",
    [
        "f1\tk__Bacteria;g__Bacillus\nf2\tk__Bacteria;g__Listeria\nf3\tk__Bacteria;g__Bacillus\n",
        "f1,k__Bacteria;g__Bacillus\nf2,k__Bacteria;g__Listeria\nf3,k__Bacteria;g__Bacillus\n",
        '"","Kingdom","Genus"\n"f1","B","Bacillus"\n"f2","B","Listeria"\n"f3",NA,"Bacillus"\n',
        "OTU\tSize\tTaxonomy\nf1\t9\tB(100);P(100);C(99);O(99);F(99);Bacillus(80);\n"
        "f2\t9\tB(100);P(100);C(99);O(99);F(99);Listeria(99);\nf3\t9\tB;P;C;O;F;Bacillus;\n",
        "id,name\nf1,Bacillus subtilis\nf2,Listeria\nf3,Bacillus_cereus\n",
    ],
    ids=["headerless", "headerless-csv", "dada2", "mothur", "names"],
)
def test_taxonomy_layouts(saved, text):
    assert read(TABLE, taxonomy=saved(text), rank="genus") == GENERA


def test_bar_plot_metadata_is_the_sheet_and_never_a_taxon(saved):
    text = (
        "index,Unassigned;__,k__Bacteria;g__Bacillus,k__Bacteria;g__Listeria,Moisture,Tank\n"
        "001,0.0,127.0,30.0,12.5,1\ngut,0.0,1500.0,45.0,,2\n"
    )
    plot = artifact(
        "Visualization", {"level-1.csv": "index,Bacteria\n001,1\n", "level-6.csv": text}
    )
    for path in (saved(text), saved(plot, "plot.qzv")):
        found = load_experiment(path, rank="genus", exclude=["Unassigned"], batch="Tank")
        assert found.counts.to_dict() == GENERA
        assert list(found.sheet) == ["Moisture", "Tank"]


def test_bar_plot_of_domains_has_one_rank_and_no_separators(saved):
    path = saved("index,k__Bacteria,Unassigned,Moisture\na,120,3,7\nb,50,0,9\n")
    assert list(read(path)) == ["k__Bacteria", "Unassigned"]


def test_archives_are_never_extracted(saved, tmp_path, monkeypatch):
    (folder := tmp_path / "inner").mkdir()
    monkeypatch.chdir(folder)
    path = saved(archive({"../escaped.csv": TABLE.rename_axis("sample").to_csv()}), "table.zip")
    assert read(path) == TABLE.to_dict()
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["inner", "table.zip"]


@pytest.mark.parametrize(
    ("counts", "taxonomy"),
    [("seqtab.rds", "taxa.rds"), ("workspace.rda", "workspace.rda"), ("phyloseq.rds", None)],
)
def test_files_written_by_r(counts, taxonomy):
    found = read(FIXTURES / counts, taxonomy=taxonomy and FIXTURES / taxonomy, rank="species")
    names = ["Bacillus subtilis", "unclassified Listeria", "unclassified Bacillaceae"]
    assert found == TABLE.set_axis(names, axis=1).to_dict()


def test_phyloseq_sample_data_is_the_sheet():
    found = load_experiment(FIXTURES / "phyloseq.rds", batch="Plate")
    assert found.batch.to_dict() == {"001": "A", "gut": "B"}
    np.testing.assert_array_equal(sheet_numbers(found.sheet, "conc", "--biomass"), [2.5, np.nan])
    assert list(read_sheet(FIXTURES / "phyloseq.rds")) == ["Plate", "Conc"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["A cover page"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_one_workbook_can_hold_every_table(tmp_path):
    counts = [["Run 7"], [], [None, "sample", *TABLE], *([None, *r] for r in TABLE.itertuples())]
    path = workbook(
        tmp_path / "study.xlsx",
        Counts=counts,
        Metadata=[["id", "Plate"], ["gut", 2], ["001", 1.0]],
        Expected=[["taxon", "001"], ["f1", 0.25], ["f2", 0.75]],
    )
    found = load_experiment(path, samples=path, nominal=path, batch="Plate")
    assert found.counts.to_dict() == TABLE.to_dict()
    assert found.batch.tolist() == ["1", "2"]
    assert found.nominal.loc["001"].tolist() == [0.25, 0.75, 0]


def test_two_worksheets_of_counts_need_a_choice(tmp_path):
    path = workbook(
        tmp_path / "runs.xlsx",
        May=[["sample", "f1", "f2"], ["a", 1, 2]],
        June=[["sample", "f1", "f2"], ["b", 3, 4]],
    )
    with pytest.raises(InputError, match=r"'May', 'June'.*`table`"):
        read(path)
    assert read(path, table="june") == {"f1": {"b": 3}, "f2": {"b": 4}}


def test_costea_profiles_find_their_ids_in_a_later_column(public):
    motus = load_experiment(
        public("costea2017-counts.motus"),
        samples=public("costea2017-phases23-sample-data.csv"),
        batch="Protocol",
    )
    plain = pd.read_csv(public("costea2017-counts.motus"), sep="\t", skiprows=2, index_col=0)
    np.testing.assert_array_equal(motus.counts, plain.T)
    assert motus.batch["ERR1539491"] == "H"
    metaphlan = load_experiment(
        public("costea2017_metaphlan2_profiles.rda"), samples=public("costea2017_sample_data.rda")
    )
    assert metaphlan.sheet.loc["ERR1971013", "Sample"] == "QM"
    assert metaphlan.counts.columns.str.contains(r"\|s__[^|]+$").all()
    np.testing.assert_allclose(metaphlan.counts.sum(axis=1), np.ones(29))


@pytest.mark.parametrize(
    ("above", "genus"), [("g__A", ""), ("k__B", "k__B|p__F|g__A|")], ids=["bare names", "a gap"]
)
def test_ranks_that_each_make_a_whole_are_never_summed(saved, above, genus):
    text = f"clade_name\tgut\n{above}\t100\n{genus}s__A_bus\t60\n{genus}s__A_cus\t40\n"
    found = load_experiment(saved(text))
    assert (found.kind, found.counts.loc["gut"].tolist()) == ("relative", [0.6, 0.4])


def test_metaphlan_cut_down_to_species_and_strains_is_summed_to_genus(saved):
    rows = ["g__A|s__A_bus\t20", "g__A|s__A_bus|t__1\t20", "g__A|s__A_cus\t5", "g__B|s__B_dus\t75"]
    found = load_experiment(saved("\n".join(["clade_name\tgut", *rows])), rank="genus")
    assert found.counts.loc["gut"].to_dict() == {"A": 0.25, "B": 0.75}


def test_mothur_without_its_label_column(saved):
    found = load_experiment(saved("Group\tnumOtus\tOtu1\tOtu2\na\t2\t500\t3\nb\t2\t7\t900\n"))
    assert list(found.counts) == ["Otu1", "Otu2"]


def test_taxonomy_with_its_ids_after_the_ranks(saved):
    counts = pd.DataFrame({"ASV1": [5, 1], "ASV2": [7, 2]}, ["NA", "gut"])
    taxonomy = saved("Species,Genus,ASV\nNA,Bacillus,ASV1\nNA,Listeria,ASV2\n")
    found = load_experiment(counts, taxonomy=taxonomy, rank="genus")
    assert found.counts.loc["NA"].to_dict() == {"Bacillus": 5, "Listeria": 7}


def test_python_objects_as_people_build_them():
    counts = pd.DataFrame({"Bacillus": [5, 1, 3], "Listeria": [7, 2, 4]}, ["mock", "gut", "soil"])
    known = pd.Series({"Bacillus": 0.25, "Listeria": 0.75}, name="mock")
    wrong_way_round = biom.Table(counts.to_numpy(), counts.index, counts.columns)
    plates = pd.Series(list("aab"), counts.index, name="Plate")
    for table in (wrong_way_round, counts.to_dict("index")):
        found = load_experiment(table, nominal=known, samples=plates, batch="Plate")
        assert found.counts.to_dict() == counts.to_dict()
        assert found.nominal.loc["mock"].to_dict() == known.to_dict()
        assert found.batch.to_dict() == plates.to_dict()
    numbered = counts.set_axis([0, 1], axis="columns")
    found = load_experiment(numbered, nominal=known, name_map=pd.Series([1, 0], known.index))
    assert found.counts.loc["mock"].to_dict() == {"Bacillus": 7, "Listeria": 5}


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_a_long_table_with_unusual_headers_is_told_by_its_ids(saved, order):
    rows = ["Tube,Bug,Hits", "a,Bacillus,5", "a,Listeria,7", "b,Bacillus,200"]
    text = "\n".join(",".join(row.split(",")[at] for at in order) for row in rows)
    found = load_experiment(saved(text)).counts
    assert found.to_dict() == {"Bacillus": {"a": 5, "b": 200}, "Listeria": {"a": 7, "b": 0}}
