"""A refusal's advice works when it is followed."""

from pathlib import Path

import pandas as pd
import pytest

EVENTS = "p,d\na,x\nb,y\n"
DATED = "--modes p,d:day"
# Each case has its files, a command's arguments, the advice that they get, and what to add to follow it.
OPTIONS = {
    "no modes": ({"e.csv": EVENTS}, "e.csv", "--modes", "p,d"),
    "spaces": ({"e.csv": EVENTS.replace(",", " ")}, "e.csv --modes p,d", "--separator", "' '"),
    "decimal": ({"e.csv": "p;d;v\na;x;1.250\n"}, "e.csv --modes p,d --value v", "--decimal", ","),
    "gap": ({"e.csv": "p,d,v\na,x,\nb,x,1\n"}, "e.csv --modes p,d --value v", "--skip-empty-values", ""),
    "day or month": ({"e.csv": "p,d\na,01/02/2024\n"}, f"e.csv {DATED}", "--date-format", "%d/%m/%Y"),
    "serial dates": ({"e.csv": "p,d\na,45306\n"}, f"e.csv {DATED}", "--date-format", "excel"),
    "century": ({"e.csv": "p,d\na,31/01/65\n"}, f"e.csv {DATED}", "--first-year", "1930"),
    "totals": ({"e.csv": EVENTS + "Grand total,x\n"}, "e.csv --modes p,d", "--totals", "'Grand total'"),
    "dated total": ({"e.csv": "p,d\na,2024-01-01\nb,Sum\n"}, f"e.csv {DATED}", "--totals", "Sum"),
    "no totals": ({"e.csv": EVENTS + "c,Subtotal\n"}, "e.csv --modes p,d", "--no-totals", ""),
    "quotes": ({"e.csv": 'p,d\na,"5 inch\nb,y\n'}, "e.csv --modes p,d", "--quoting", "none"),
    "base": ({"e.tns": "sptensor\n2\n3 3\n1\n1 1 5\n"}, "e.tns", "--index-base", "1"),
    "header": ({"e.tns": "2 2 1\n2 2 5\n"}, "e.tns", "--no-header", ""),
    "lookup's key": (
        {"e.csv": "p,d\na,x\n", "l.csv": "kind,p,d\nk,a,x\n"},
        "e.csv --modes p,kind --lookup l.csv",
        "--on",
        "d",
    ),
    "day or month in spans": (
        {"e.csv": "p,d\na,2024-01-05\n", "s.csv": "p,start,end\na,01/01/2024,01/02/2024\n"},
        f"e.csv {DATED} --observed s.csv",
        "--date-format",
        "%d/%m/%Y",
    ),
    "decimal in an exposure": (
        {"e.csv": EVENTS, "s.csv": 'p,exposure\na,"1,250"\nb,2\n'},
        "e.csv --modes p,d --observed s.csv",
        "--decimal",
        ",",
    ),
}


@pytest.mark.parametrize("case", OPTIONS)
def test_the_option_that_a_refusal_names_mends_it(run, case):
    files, arguments, option, value = OPTIONS[case]
    for name, text in files.items():
        Path(name).write_text(text)
    assert option in run(f"info {arguments}", status=2).stderr
    assert "nonzeros" in run(f"info {arguments} {option} {value}").stdout


def test_an_ambiguous_number_in_a_cost_can_be_respelt(run):
    Path("e.csv").write_text(EVENTS)
    Path("c.csv").write_text("d;size\nx;1,250\ny;2,500\n")
    command = "fit e.csv --modes p,d --rank 1 --max-iter 1 --cost d=features:c.csv -o m.zarr"
    assert "write it as 1,2500" in run(command, status=2).stderr
    Path("c.csv").write_text("d;size\nx;1,2500\ny;2,500\n")
    run(command)


def test_a_sheet_in_a_path_is_still_an_input(run):
    with pd.ExcelWriter("book.xlsx") as writer:
        for sheet in ("old", "new"):
            pd.DataFrame({"p": ["a", "b"], "d": ["x", "y"]}).to_excel(writer, sheet_name=sheet, index=False)
    assert "book.xlsx#old" in run("info book.xlsx --modes p,d", status=2).stderr
    run("fit book.xlsx#old --modes p,d --rank 1 --model cp-apr -o m.zarr")
    assert "also an input" in run("transform m.zarr book.xlsx#new -o book.xlsx --force", status=2).stderr


def test_force_is_not_advised_for_what_is_never_replaced(run):
    Path("e.csv").write_text(EVENTS)
    Path("x.tns").mkdir()
    Path("x.tns/mine.txt").touch()
    assert "--force" not in run("export e.csv --modes p,d -o x.tns", status=2).stderr
