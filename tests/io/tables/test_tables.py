import bz2
import gzip
import lzma
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import swiftdask as sd
from swiftdask import read_table
from swiftdask.io.tables import files
from swiftdask.io.tables.options import LIMITS
from tests.fixtures.tables import cells

CLEAN = "patient,drug,dose\n007,NA,1.5\n007,NA,2\n7,café,1250.25\n1e5,250.0,3\n1e5,250.00,4\n"
SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1250.25", "1250,25")
CELLS = {("007", "NA"): 3.5, ("7", "café"): 1250.25, ("1e5", "250.0"): 3, ("1e5", "250.00"): 4}


def read(source, **options):
    return sd.read(source, modes=["patient", "drug"], value="dose", **options)


AS_SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "grouped by points": SEMICOLONS.replace("1250", "1.250"),
    "grouped by spaces": SEMICOLONS.replace("1250", "1\u00a0250"),
    "grouped by commas": CLEAN.replace("1250.25", '"1,250.25"'),
    "exponent": CLEAN.replace("1250.25", "1.25025E+03"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "title": "Doses, by patient\n\n" + CLEAN,
    "padded title": "Doses,,\n,,\n" + CLEAN,
    "title on two lines": '"Doses\nof May",,\n' + CLEAN,
    "notes": "# Exported today\n# From ward 3\n" + CLEAN,
    "empty rows": CLEAN.replace("7,café", "\n  \n,,\n7,café") + "\n\n,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "header in capitals": CLEAN.replace("patient,drug", "Patient,DRUG"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "separator after the rows": CLEAN.replace("\n", ",\n").replace("dose,", "dose"),
    "separator after the header": CLEAN.replace("dose", "dose,"),
    "spaces before quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "guarded zeros": CLEAN.replace("007", '="007"'),
    "zero-width space": CLEAN.replace("café", "café\u200b"),
    "files end to end": CLEAN.replace("7,café", "\ufeffpatient,drug,dose\n7,café"),
    "sqlcmd": CLEAN.replace("dose\n", "dose\n-------,----,----\n") + "\n(5 rows affected)\n",
    "psql": CLEAN.replace(",", " | ").replace("dose\n", "dose\n-----+----+----\n") + "(5 rows)\n",
    "dos": CLEAN + "\x1a",
    "no final newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_a_table_reads_the_same_however_it_was_saved(saved, content):
    assert cells(read(saved(content))) == CELLS


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".xz", lzma.compress),
        (".zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_unless_cut_short(saved, suffix, compress):
    content = compress(CLEAN.encode())
    assert cells(read(saved(content, f"events.CSV{suffix}"))) == CELLS
    with pytest.raises(ValueError, match="Cannot read"):
        read(saved(content[:-12], f"short.csv{suffix}"))


def test_a_zip_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "events.zip", "w") as archive:
        archive.writestr("__MACOSX/._events.csv", "\0")
        archive.writestr("events.csv", CLEAN)
    assert cells(read(tmp_path / "events.zip")) == CELLS
    with zipfile.ZipFile(tmp_path / "events.zip", "a") as archive:
        archive.writestr("more.csv", CLEAN)
    with pytest.raises(ValueError, match="holds 2 files"):
        read(tmp_path / "events.zip")


def test_a_label_is_not_a_total_for_its_name_alone(saved):
    assert cells(read(saved(CLEAN + "Total,no\u00a0break,9\n"))) == CELLS | {("Total", "no break"): 9}


@pytest.mark.parametrize("label", ["a", "é", "Ã", "薬"])
def test_a_short_table_in_utf8_is_read_as_that_without_a_warning(saved, caplog, label):
    assert cells(sd.read(saved(f"p,d\n1,{label}\n"), modes=["p", "d"])) == {("1", label): 1}
    assert not caplog.messages


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_typed_cells_are_read_as_they_are_under_the_options_of_a_text_file(tmp_path, suffix):
    dose = 1.125 if suffix == ".xlsx" else Decimal("1.125")
    path = tmp_path / f"new{suffix}"
    sd.export(pd.DataFrame({"p": ["a"], "day": [date(2024, 2, 1)], "dose": [dose]}), path)
    tensor = sd.read(path, ["p", "day:month"], "dose", decimal=",", date_format="%m/%d/%Y")
    assert cells(tensor) == {("a", "2024-02-01"): 1.125}


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (np.float32([0.2, 0.1]), ["0.1", "0.2"]),
        (pd.to_timedelta([10, 9], "D"), ["9 days", "10 days"]),
        ([b"\xff", b"a"], ["\\xff", "a"]),
    ],
)
def test_rarer_types_of_labels(tmp_path, column, labels):
    frame = pd.DataFrame({"p": [1, 2], "d": column})
    frame.to_parquet(tmp_path / "events.parquet")
    for source in (frame, tmp_path / "events.parquet"):
        stored = sd.write_tensor(sd.read(source, ["p", "d"]), tmp_path / "events.zarr", overwrite=True)
        assert stored.labels["d"].astype("str").tolist() == labels


def test_a_parquet_column_of_lists_is_refused(tmp_path):
    pd.DataFrame({"p": [1], "d": [["a", "b"]]}).to_parquet(tmp_path / "events.parquet")
    with pytest.raises(ValueError, match="holds lists"):
        sd.read(tmp_path / "events.parquet", ["p", "d"])


def test_a_placeholder_date_is_pointed_out(saved, caplog):
    sd.read(saved("p,d\n1,2024-01-01\n1,2024-03-01\n1,9999-12-31\n"), ["p", "d:year"])
    assert "between 2024-01-01 and 9999-01-01" in caplog.text


def test_a_folder_of_text_files_is_not_taken_for_a_store(saved):
    with pytest.raises(ValueError, match=r"is a folder. Name its tables, as in .*/\*.csv"):
        read(saved(CLEAN).parent)


@pytest.mark.parametrize("rows", ["-,-,-\n1,a,1\n", "1,a,1\n1,b,1\n2,ALL,2\n"])
def test_rows_that_only_resemble_a_rule_or_a_total_are_kept(saved, rows):
    options = {"value": "dose"} if "ALL" in rows else {}
    assert sd.read(saved(f"patient,drug,dose\n{rows}"), "patient,drug", **options).nnz == rows.count("\n")


def test_a_repeated_header_is_not_taken_for_a_date(saved):
    assert sd.read(saved("p,d\n1,2024-01-01\np,d\n2,2024-01-02\n"), "p,d:day").shape == (2, 2)


def test_a_merged_value_never_counts_twice(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "events.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["patient", "drug", "dose"])
        sheet.write_column(1, 1, ["a", "b"])
        sheet.merge_range(1, 0, 2, 0, 7)
        sheet.merge_range(1, 2, 2, 2, 10)
    with pytest.raises(ValueError, match="data row 2: dose is empty"):
        read(tmp_path / "events.xlsx")
    assert cells(sd.read(tmp_path / "events.xlsx", "patient,drug")) == {("7", "a"): 1, ("7", "b"): 1}


@pytest.mark.parametrize(
    ("text", "typed"), [("1.0", 1.0), ("2024-01-01T10:00", pd.Timestamp(2024, 1, 1, 10))]
)
def test_a_label_is_not_split_between_formats(saved, text, typed):
    with pytest.raises(ValueError, match="Save them in one format"):
        sd.read([saved(f"p,d\na,{text}\n"), pd.DataFrame({"p": ["a"], "d": [typed]})], "p,d")


@pytest.mark.parametrize(
    ("column", "spec", "size"),
    [
        (pd.to_datetime([1, 2], unit="ns"), "d", 2),
        (pd.to_datetime([1, 2], unit="ns"), "d:day", 1),
        ([pd.Timestamp("2024-01-01", tz=zone) for zone in ("UTC", "Asia/Tokyo")], "d:day", 1),
        (pd.period_range("2024Q4", periods=2, freq="Q"), "d:year", 2),
    ],
)
def test_rarer_types_of_dates(column, spec, size):
    assert sd.read(pd.DataFrame({"p": 1, "d": column}), ["p", spec]).shape == (1, size)


def test_bands_of_numbers_sort_as_numbers():
    bands = ["<5", "5-9", "10-19", "100+"]
    assert sd.read(pd.DataFrame({"p": 1, "age": bands[::-1]}), "p,age").labels["age"].tolist() == bands


def test_a_total_is_no_event_when_rows_are_counted(saved):
    path = saved(CLEAN + "Total,All,1260.75\n")
    with pytest.raises(ValueError, match=r"totals=\['All', 'Total'\]"):
        sd.read(path, "patient,drug")
    assert sd.read(path, "patient,drug", totals="Total").sum() == 5
    assert sd.read(path, "patient,drug", totals=False).sum() == 6


@pytest.mark.parametrize(
    "rows",
    [
        "1,a,2 1,b,3 1,Total,5 2,a,1 2,Total,1 Total,Total,6",
        "1,Subtotal,5 1,a,2 1,b,3 2,Subtotal,1 2,a,1",
        "Total,All,6 1,a,2 1,b,3 2,a,1",
        "Total,All,600 1,a,2 1,b,3 2,a,1",  # As in the first batch of a long table.
    ],
)
def test_subtotals_never_count_twice(saved, rows):
    with pytest.raises(ValueError, match="seem to be totals"):
        read(saved("\n".join(["patient,drug,dose", *rows.split()])))


SALES = pd.DataFrame(
    np.random.default_rng(0).integers([4, 3, 3, 1], [8, 6, 6, 9], (60, 4)),
    columns=["shop", "day", "item", "n"],
)


@pytest.mark.parametrize("marker", ["NULL", "\\N", "(null)", "All", "Total"])
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("sets", [["shop day", "shop", ""], ["shop item"], ["day"]], ids=str)
def test_the_totals_of_a_rollup_never_count_twice(saved, marker, is_shuffled, sets):
    text = SALES.astype(dict.fromkeys(["shop", "day", "item"], "str")).assign(everything=0)
    levels = [["shop", "day", "item"], *(keys.split() or ["everything"] for keys in sets)]
    table = pd.concat(text.groupby(keys, as_index=False)["n"].sum() for keys in levels)
    table = table.drop(columns="everything", errors="ignore").fillna(marker)
    table = table.sample(frac=1, random_state=0) if is_shuffled else table.sort_values(levels[0])
    with pytest.raises(ValueError, match="seem to be totals"):
        sd.read(saved(table.to_csv(index=False)), "shop,day,item", "n")


@pytest.mark.parametrize("marker", ["NULL", "All"])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_unknown_labels_are_not_taken_for_a_rollup(saved, marker, share):
    is_unknown = np.random.default_rng(1).random(len(SALES)) < share
    table = SALES.assign(item=SALES["item"].astype("str").mask(is_unknown, marker))
    assert sd.read(saved(table.to_csv(index=False)), "shop,day,item", "n").sum() == SALES["n"].sum()


def test_a_side_table_keeps_every_row(saved):
    assert read_table(saved("code,x\na,1\nb,2\nTotal,3\n"))["code"].tolist() == ["a", "b", "Total"]


def test_a_row_may_equal_a_header_of_numbers(saved):
    assert sd.read(saved("0,1\n0,1\n2,3\n"), modes=["0", "1"]).sum() == 2


def test_two_stray_quotes_do_not_swallow_the_rows_between(saved):
    with pytest.raises(ValueError, match=r"line 3, has a quote.*quoting"):
        read(saved('patient\tdrug\tdose\n0\t5" nail\t1\n1\t"a\t1\n2\tb\t1\n3\t"c\t1\n'))


@pytest.mark.parametrize("separator", [",", "\t", "|"])
def test_any_well_quoted_text_survives_the_ends_of_blocks(saved, monkeypatch, separator):
    rng = np.random.default_rng(0)
    labels = ["a" + "".join(rng.choice(list('"\n,\t| b'), 6)) + "z" for _ in range(300)]
    text = pd.DataFrame({"patient": range(300), "drug": labels, "dose": 1}).to_csv(sep=separator, index=False)
    expected = {(str(row), label): 1 for row, label in enumerate(labels)}
    assert cells(read(saved(text))) == expected
    monkeypatch.setattr(files, "BLOCK_BYTES", 61)
    assert cells(read(saved(text), quoting="double")) == expected


def test_spaces_inside_quotes_are_kept(saved):
    assert cells(read(saved('patient, drug, dose\n1, "a, ""b""", 2\n'))) == {("1", 'a, "b"'): 2}


def test_separators_inside_labels_do_not_mislead(saved):
    text = "patient,drug,dose\n" + "1,a|b|c|d,1\n2,e|f|g|h,1\n"
    assert cells(read(saved(text))) == {("1", "a|b|c|d"): 1, ("2", "e|f|g|h"): 1}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_into_the_file_tells_its_encoding(saved, encoding):
    text = "patient,drug,dose\n" + "1,aspirin,1\n" * 200_000 + "2,café,1\n"
    assert read(saved(text.encode(encoding))).labels["drug"].tolist() == ["aspirin", "café"]


def test_another_encoding_can_be_named(saved):
    path = saved("patient,drug,dose\n1,аспирин,2\n".encode("cp1251"))
    assert cells(read(path, encoding="cp1251")) == {("1", "аспирин"): 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (bytes(range(256)) * 20, "is not text"),
        (
            CLEAN.replace("drug", "medicine"),
            "no column 'drug'. Its columns are 'patient', 'medicine', 'dose'",
        ),
        ("patient,drug,drug,dose\n1,a,b,2\n", "2 columns named 'drug'"),
        (CLEAN + "1,a,2,3\n", "line 7, has 4 fields under a header of 3: '1,a,2,3'"),
        (CLEAN + "1,a\n", "2 fields under a header of 3"),
        ('patient,drug,dose,note\n1,a,1,"oops\n2,b,1,fine\n', "line 2, has a quote that is never closed"),
        ('patient,dose,drug\n1,1,"a\n2,1,b', "quote that is never closed"),
        (CLEAN + "1,a,-2\n", r"data row 6: dose is negative \(-2\)"),
        (CLEAN + "1,a,NaN\n", "data row 6: dose is 'NaN', not a number"),
        (CLEAN + "1,a,inf\n", "data row 6: dose is infinite"),
        (CLEAN + "1,a,5 mg\n", "data row 6: dose is '5 mg', not a number"),
        (CLEAN + "1,a,\n", "data row 6: dose is empty.*skip_empty_values"),
        ('patient,drug,dose\n1,a,"1,250"\n', "may mean 1250 or 1.25"),
        ("patient;drug;dose\n1;a;1.250\n", "may mean 1.25 or 1250"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read(saved(content))


@pytest.mark.parametrize(("decimal", "dose"), [(".", 1.25), (",", 1250)])
def test_the_decimal_option_settles_a_doubt(saved, decimal, dose):
    assert read(saved("patient;drug;dose\n1;a;1.250\n"), decimal=decimal).sum() == dose


@pytest.mark.parametrize("text", ["patient,drug,dose\n", "patient,drug,dose"])
def test_a_header_alone_is_an_empty_tensor(saved, text):
    assert read(saved(text)).shape == (0, 0)


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number + 1, 1, row)
    return path


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    rows = [["Doses"], [], ["patient", "drug", "dose"], ["007", 12, 1.125], [], [7, date(2024, 2, 1), 2]]
    path = write_workbook(tmp_path / "events.xlsx", {"Notes": [["Exported today"]], "May": rows})
    assert cells(read(path)) == {("007", "12"): 1.125, ("7", "2024-02-01"): 2}

    write_workbook(path, {"May": rows, "June": rows[:4]})
    with pytest.raises(ValueError, match="sheets 'May', 'June'"):
        read(path)
    assert read(path, sheet="June").nnz == 1


def test_a_merged_label_stands_in_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"patient": list("aab"), "drug": list("xyx"), "dose": [1, 2, 3]})
    frame.set_index(["patient", "drug"]).to_excel(tmp_path / "events.xlsx", merge_cells=True)
    assert cells(read(tmp_path / "events.xlsx")) == cells(read(frame))


@pytest.mark.parametrize("name", ["events.xlsx", "events.parquet", "events.csv.gz", "events.zip"])
def test_a_file_that_is_not_what_its_name_says_is_refused(saved, name):
    with pytest.raises(ValueError, match="Cannot read"):
        read(saved(CLEAN, name))


def test_parquet_labels_keep_their_types_and_digits(tmp_path):
    columns = {
        "patient": [2**60 + 1, 2**60, None],
        "day": [date(2024, 2, 1), date(2023, 12, 1), date(2022, 1, 1)],
        "code": [Decimal("10"), Decimal("9"), Decimal("8")],
        "dose": [Decimal("1.500"), Decimal("2.000"), None],
    }
    pq.write_table(pa.table(columns), tmp_path / "events.parquet")
    tensor = sd.read(tmp_path / "events.parquet", modes=["patient", "day", "code"], value="dose")
    assert tensor.labels["patient"].tolist() == [2**60, 2**60 + 1]
    assert tensor.labels["day"].tolist() == [pd.Timestamp("2023-12-01"), pd.Timestamp("2024-02-01")]
    assert tensor.labels["code"].tolist() == ["9", "10"]
    assert tensor.values.tolist() == [2, 1.5]


def test_a_partitioned_folder_gives_its_path_columns(tmp_path):
    frame = pd.DataFrame({"patient": ["a", "b"], "drug": ["x y", "z"], "dose": [1, 2]})
    frame.to_parquet(tmp_path / "events", partition_cols=["drug"])
    assert cells(read(tmp_path / "events")) == {("a", "x y"): 1, ("b", "z"): 2}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_block_may_end_anywhere_in_a_row(saved, monkeypatch, newline):
    text = "patient,dose,drug\n" + '"a\nb",1,"x,""y""\né"\n\n5" disk,2,z\n' * 9
    path = saved(text.replace("\n", newline))
    faulty = saved((text + "1,2\n").replace("\n", newline), "faulty.csv")
    for size in range(24, 48):
        monkeypatch.setattr(files, "BLOCK_BYTES", size)
        assert cells(read(path)) == {(f"a{newline}b", f'x,"y"{newline}é'): 9, ('5" disk', "z"): 18}
        with pytest.raises(ValueError, match="line 47, has 2 fields"):
            read(faulty)


def test_input_past_the_limits_is_refused(saved, tmp_path, monkeypatch):
    huge = saved(CLEAN, "huge.csv")
    with huge.open("ab") as file:
        file.truncate(LIMITS["bytes"] + 1)
    with pytest.raises(ValueError, match=r"more than 4,294,967,296 bytes.*Ingest"):
        read(huge)
    monkeypatch.setitem(LIMITS, "rows", 4)
    with pytest.raises(ValueError, match="more than 4 rows"):
        read(saved(CLEAN))


@pytest.mark.parametrize("title", ["", "Distances,,\n\n"])
def test_read_table_gives_text_and_keeps_a_matrix_s_empty_corner(saved, title):
    table = read_table(saved(title + ",007,NA,\n007,0,1.50,\n,,,\nNA,,0,\n".replace(",\n", "\n")))
    assert table.columns.tolist() == ["", "007", "NA"]
    assert table.to_numpy().tolist() == [["007", "0", "1.50"], ["NA", "", "0"]]


def test_identifiers_that_a_spreadsheet_has_rounded_are_refused(saved, either):
    with pytest.raises(ValueError, match=r"patient has '1.23457E\+11', an identifier"):
        either(saved("patient,drug\n12,x\n1.23457E+11,x\n"), "patient,drug")
    assert cells(either(saved("patient,drug\n12,2.5E+11\n"), "patient,drug")) == {("12", "2.5E+11"): 1}


def test_a_word_for_a_gap_is_a_label_with_a_warning(saved, either, caplog):
    tensor = either(saved("patient,drug\n1,x\n2,x\n3,NULL\nNA,x\n"), "patient,drug")
    assert tensor.shape == (4, 2)
    assert "patient has 'NA', which is kept" in caplog.text
    assert "drug has 'NULL', which is kept" in caplog.text


def test_lists_that_were_saved_as_text_are_split_into_their_items(saved):
    codes = ["['I10', 'E11']", '["E11","I10"]', "{I10,E11}", "['I10']", "[]", "[3H]dT, [14C]"]
    path = saved(pd.DataFrame({"patient": "a", "code": codes}).to_csv(index=False))
    tensor = sd.read(path, "patient,code", split={"code": ","})
    assert cells(tensor) == {("a", "I10"): 4, ("a", "E11"): 3, ("a", "[3H]dT"): 1, ("a", "[14C]"): 1}


def test_a_matrix_that_r_saved_without_quotes(saved):
    tensor = sd.read(saved("s1\ts2\nTP53\t3\t0\nEGFR\t1\t5\n"), "sample,gene", wide="sample")
    assert cells(tensor) == {("s1", "TP53"): 3, ("s1", "EGFR"): 1, ("s2", "EGFR"): 5}


def test_times_as_sas_writes_them(saved):
    tensor = sd.read(saved("patient,time\na,04JAN2017:23:05:10\n"), "patient,time:day,time:hour")
    assert cells(tensor) == {("a", "2017-01-04", "23"): 1}


@pytest.mark.parametrize(
    "text",
    [
        '"p","d","note"\n"1","a","x",NA\n"2","a","y",NA\n',
        "p\td\tnote\n1\ta\tx\tNA\n2\ta\ty\t\n",
        "p,d,note\na,x,1,\na,y,2,\n",
    ],
)
def test_a_header_may_lack_the_row_names_or_the_last_separator(saved, text):
    assert cells(sd.read(saved(text), "p,d")) == {("a", "x"): 1, ("a", "y"): 1}


@pytest.mark.parametrize(
    "rows",
    [["1,a,x,", "2,a,y,"], ["1,a,x,NA", "2,a,y,NA"], [*(f"{n},a,x," for n in range(300)), "300,a,x,y"]],
)
def test_row_names_that_could_shift_the_columns_are_refused_until_named(saved, rows):
    with pytest.raises(ValueError, match="R's row names"):
        sd.read(saved("\n".join(["p,d,note", *rows])), "p,note" if rows[2:] else "p,d")
    assert sd.read(saved("\n".join(["row,p,d,note", *rows])), "p,d").labels["p"].tolist() == ["a"]


def test_a_side_table_that_may_have_row_numbers_is_refused(saved):
    assert read_table(saved("code,name\n7,a,\n9,b,\n"))["code"].tolist() == ["7", "9"]
    with pytest.raises(ValueError, match="R's row names"):
        read_table(saved("code,name\n1,7,\n2,9,\n"))


def test_a_decimal_comma_is_not_taken_for_row_names(saved):
    with pytest.raises(ValueError, match="put in quotes"):
        sd.read(saved('"p","d","v"\n"a","x",1,5\n"a","y",2,5\n'), "p,d", "v")


def test_a_path_may_name_a_sheet_so_that_one_workbook_holds_several_tables(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"p": ["a"], "d": ["x"]}).to_excel(writer, sheet_name="2023", index=False)
        pd.DataFrame({"p": ["b"], "d": ["x"]}).to_excel(writer, sheet_name="2024", index=False)
        pd.DataFrame({"d": ["x"], "kind": ["k"]}).to_excel(writer, sheet_name="Kind #1", index=False)
    with pytest.raises(ValueError, match=r"book\.xlsx#2023"):
        read_table(book)
    tensor = sd.read([f"{book}#2023", f"{book}#2024"], "p,kind", lookup=f"{book}#Kind #1")
    assert cells(tensor) == {("a", "k"): 1, ("b", "k"): 1}
