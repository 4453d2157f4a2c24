import numpy as np
import pytest
from scipy.stats import binomtest

import swiftdask as sd


def test_the_component_that_carries_each_class_comes_first(cohort):
    model = sd.SWIFT(3).fit(cohort.tensor)
    table = sd.phenotypes(model, cohort.tensor, cohort.kinds[::-1], top=2)
    assert list(table)[-3:] == ["coefficient", "diagnosis", "drug"]
    assert len(table) == 9
    for row in table.groupby("outcome").head(1).itertuples():
        assert row.coefficient > 1
        assert row.low > 1
        assert [label.split()[0] for label in row.drug.split("; ")] == [row.outcome] * 2


def test_of_two_classes_the_rarer_is_explained(cohort):
    dense = cohort.tensor.to_dense()
    table = sd.phenotypes(sd.CPAPR(3).fit(dense), dense, (cohort.kinds != "cardiac").to_numpy(), top=4)
    assert list(table["outcome"]) == [False] * 3
    assert sorted(table["mode1"][0].split("; ")) == ["0", "1", "2", "3"]
    assert table["coefficient"][0] > 0 > table["coefficient"][1]


@pytest.fixture(scope="module")
def two_kinds():
    """A model, 30 samples of its first component and 20 of its second, and 12 and 2 cases among them."""
    counts = np.repeat(np.eye(2), [30, 20], axis=0)
    model = sd.CPAPR(2, init=[counts, np.eye(2)], max_iter=0).fit(counts)
    return model, counts, np.isin(np.arange(50), [*range(12), 30, 31])


def test_rates_and_odds_ratios_are_those_of_the_two_by_two_table(two_kinds):
    first, second = sd.phenotypes(*two_kinds).itertuples()
    assert (first.samples, first.rate, second.rate, first.overall_rate) == (30, 0.4, 0.1, 0.28)
    wilson = binomtest(12, 30).proportion_ci(method="wilson")
    assert (first.rate_low, first.rate_high) == pytest.approx(wilson, rel=1e-3)
    margin = 1.96 * np.sqrt(1 / 12 + 1 / 18 + 1 / 2 + 1 / 18)
    assert (first.odds_ratio, first.low, first.high) == pytest.approx(
        6 * np.exp([0, -margin, margin]), rel=1e-3
    )
    assert second.odds_ratio == pytest.approx(1 / 6)
    assert second.coefficient < 0 < first.coefficient


def test_copies_of_a_sample_in_one_group_do_not_narrow_the_intervals(two_kinds):
    model, counts, y = two_kinds
    copies = np.tile(np.arange(50), 9)
    once, ungrouped, grouped = (
        np.log(table["high"] / table["low"])[0]
        for table in (
            sd.phenotypes(model, counts, y),
            sd.phenotypes(model, counts[copies], y[copies]),
            sd.phenotypes(model, counts[copies], y[copies], groups=copies),
        )
    )
    assert ungrouped == pytest.approx(once / 3, rel=0.01)
    assert once <= grouped < 1.1 * once


def test_a_component_without_cases_or_without_samples_has_no_infinite_odds(two_kinds):
    model, counts, y = two_kinds
    table = sd.phenotypes(model, counts, y & (np.arange(50) < 30))
    assert np.isfinite(table[["odds_ratio", "low", "high"]]).all(axis=None)
    assert table.loc[1, ["rate", "rate_low"]].tolist() == pytest.approx([0, 0])
    assert sd.phenotypes(model, counts[:30], y[:30])["odds_ratio"].isna().all()
