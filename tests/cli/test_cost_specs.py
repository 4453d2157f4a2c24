from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from swiftdask import costs, read_table
from swiftdask.cli.cost_specs import CostSpec
from swiftdask.costs.catalogue import NAMED

LABELS = [1, 2, 10]
FILES = {
    "matrix.csv": ",10,1,2\n2,4,3,0\n1,2,0,1\n10,0,5,6\n",
    "places.csv": "id;lat;lon;name\n10;48,9;2,4;Paris\n1;51,5;-0,1;London\n2;52,5;13,4;Berlin\n7;;;Mu\n",
    "films.csv": 'film,title,genres\n1,Up,Comedy|Family\n2,"Heat, 1995",Crime\n10,Fargo,Comedy|Crime\n',
    "edges.csv": "from,to,cost\n1,2,0.5\n10,2,0.25\n",
    "visits.csv": "day,visit\n2024-03-01,1\n2024-03-02,2\n2024-03-09,10\n",
}
PLACES = [[51.5, -0.1], [52.5, 13.4], [48.9, 2.4]]
GENRES = costs.Sets(["Comedy|Family", "Crime", "Comedy|Crime"])


def parse(spec, read_table=read_table, mode=""):
    return CostSpec.of(spec).cost(read_table, mode)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("spec", "same"),
    [
        ("matrix.csv", [[0, 1, 2], [3, 0, 4], [5, 6, 0]]),
        ("matrix:matrix.csv", [[0, 1, 2], [3, 0, 4], [5, 6, 0]]),
        ("places.csv", costs.Haversine(PLACES)),
        ("haversine:places.csv:scale=500", costs.Haversine(PLACES, 500)),
        ("neighbours:places.csv:k=2", costs.Neighbours(costs.Haversine(PLACES), 2)),
        ("euclidean:places.csv:lat,lon:scale=2", costs.Features(PLACES, "euclidean", 2)),
        ("cosine:places.csv:lat,lon", costs.Features(PLACES)),
        ("cycle:places.csv:lon:period=360", costs.Cycle([-0.1, 13.4, 2.4], 360)),
        ("line:visits.csv:key=visit", costs.Line([0, 1, 8])),
        ("films.csv", GENRES),
        ("films.csv:genres", GENRES),
        ("sets:films.csv:genres", GENRES),
        ("graph:edges.csv", costs.Graph(pd.DataFrame([[1, 2, 0.5], [10, 2, 0.25]]))),
        ("hierarchy:prefixes=1,2", costs.Hierarchy(prefixes=(1, 2))),
        ("line:scale=7", costs.Line(scale=7)),
        ("line:shift=2", costs.Line(shift=2)),
        ("cycle:period=24:shift=1.5", costs.Cycle(period=24, shift=1.5)),
        ("haversine:places.csv:latitude=lon:longitude=lat", costs.Haversine(np.fliplr(PLACES))),
        ("uniform:cost=0.5", costs.Uniform(0.5)),
        ("neighbours:tfidf", costs.Neighbours("tfidf")),
        ("names", costs.Names()),
        ("names:films.csv:title", costs.Names(["Up", "Heat, 1995", "Fargo"])),
        ("scaled:line:scale=7:strength=2", costs.Scaled(costs.Line(scale=7), 2)),
        ("line:shaped=false", costs.Line(shaped=False)),
        ("embedding:dimensions=2", costs.Embedding(2)),
    ],
)
def test_a_spec_gives_the_cost_of_its_recipe(cost_for, spec, same):
    np.testing.assert_allclose(cost_for(parse(spec), LABELS).to_dense(), cost_for(same, LABELS).to_dense())


def test_none_and_auto():
    assert (parse("none"), parse("auto")) == (None, "auto")


@pytest.mark.parametrize("separator", ["|", ":", "/", "="])
def test_a_separator_may_be_any_character(separator):
    assert parse(f"hierarchy:separator={separator}").separator == separator


@pytest.mark.parametrize("path", ["s3://bucket/year=2024/films.csv", r"C:\data\films.csv", "/data/films.csv"])
def test_a_path_keeps_its_colons(path):
    asked = []
    parse(f"sets:{path}:genres", read_table=lambda name: asked.append(name) or read_table("films.csv"))
    assert asked == [path]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "neither a kind of cost nor a file"),
        ("cosin", "neither a kind of cost nor a file"),
        ("haversine", "needs a file"),
        ("uniform:matrix.csv", "takes no file"),
        ("line:period=7", "no option period. It takes shift"),
        ("uniform:cost=high", "cost must be a positive number"),
        ("neighbours:k=0", "k must be"),
        ("neighbours:none", "neither a kind"),
        ("films.csv:genre", "no column 'genre'. It has film, title, genres"),
        ("edges.csv", "say what kind"),
    ],
)
def test_a_bad_spec_is_named(spec, message):
    with pytest.raises(ValueError, match=f"The cost '{spec}': .*{message}"):
        parse(spec)


def test_a_new_kind_needs_only_its_place_in_the_catalogue(monkeypatch):
    @dataclass
    class Mine:
        table: pd.DataFrame
        depth: int
        model: str | None = None

    monkeypatch.setitem(NAMED, "mine", Mine)
    made = parse("mine:films.csv:title:depth=3:model=org/name-v1.5")
    assert (made.table["title"]["10"], made.depth, made.model) == ("Fargo", 3, "org/name-v1.5")
    with pytest.raises(ValueError, match="mine needs depth"):
        parse("mine:films.csv")


def test_the_column_that_is_named_as_the_mode_holds_the_labels_and_not_the_row_numbers():
    Path("frame.csv").write_text(",x,Film\n0,5,2\n1,7,0\n2,9,1\n")
    table = parse("euclidean:frame.csv", mode="film").table
    assert table.to_dict() == {"x": {"2": "5", "0": "7", "1": "9"}}


def test_a_gap_matters_only_in_a_row_that_the_data_have(cost_for):
    Path("gaps.csv").write_text("id;lat;lon\n1;51,5;-0,1\n2;52,5;13,4\n10;48,9;2,4\n7;\\N;NULL\n")
    found, same = (
        cost_for(entry, LABELS).to_dense() for entry in (parse("gaps.csv"), costs.Haversine(PLACES))
    )
    np.testing.assert_allclose(found, same)
    with pytest.warns(costs.CostWarning, match="'7'"):
        cost_for(parse("gaps.csv"), [1, 2, 7])


@pytest.mark.parametrize(
    ("options", "column", "titles"),
    [
        (":key=code", "code", ["One", "Ten"]),
        ("", "ITEM", ["One", "Ten"]),
        (":title=long", "item", ["I", "X"]),
    ],
)
def test_a_hierarchy_takes_its_titles_from_a_file(cost_for, options, column, titles):
    Path("codes").mkdir()
    Path("codes/titles.csv").write_text(f"row,{column},title,long\n2,1,One,I\n1,10,Ten,X\n")
    spec = CostSpec.of(f"hierarchy:prefixes=1:names=codes/titles.csv{options}")
    assert spec.inputs[-1] == "codes/titles.csv"
    known = cost_for(spec.cost(read_table, "item"), LABELS).knowledge
    assert known.display_names.to_dict() == dict(zip([0, 2], titles, strict=True))
    assert known.categories()[0].names.tolist() == [titles[0], "2"]
