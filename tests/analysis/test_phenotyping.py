import swiftdask as sd


def test_the_component_that_carries_each_class_comes_first(cohort):
    model = sd.SWIFT(3).fit(cohort.tensor)
    table = sd.phenotypes(model, cohort.tensor, cohort.kinds[::-1], top=2)
    assert list(table) == ["outcome", "component", "coefficient", "diagnosis", "drug"]
    assert len(table) == 9
    for row in table.groupby("outcome").head(1).itertuples():
        assert row.coefficient > 1
        assert [label.split()[0] for label in row.drug.split("; ")] == [row.outcome] * 2


def test_of_two_classes_the_rarer_is_explained(cohort):
    dense = cohort.tensor.to_dense()
    table = sd.phenotypes(sd.CPAPR(3).fit(dense), dense, (cohort.kinds != "cardiac").to_numpy(), top=4)
    assert list(table["outcome"]) == [False] * 3
    assert sorted(table["mode1"][0].split("; ")) == ["0", "1", "2", "3"]
    assert table["coefficient"][0] > 1 > table["coefficient"][1]
