import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import binomtest, ttest_1samp, ttest_ind

import swiftdask as sd
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.clinic import labelled


def test_the_component_that_carries_each_class_comes_first(cohort):
    model = sd.SWIFT(3).fit(cohort.tensor)
    table = sd.phenotypes(model, cohort.tensor, cohort.kinds[::-1], top=2)
    assert list(table)[-3:] == ["coefficient", "diagnosis", "drug"]
    assert len(table) == 9
    for row in table.groupby("outcome").head(1).itertuples():
        assert row.rate_low > 2 * row.overall_rate
        assert [label.split()[0] for label in row.drug.split("; ")] == [row.outcome] * 2


def test_of_two_classes_the_rarer_is_explained(cohort):
    dense = cohort.tensor.to_dense()
    table = sd.phenotypes(sd.CPAPR(3).fit(dense), dense, (cohort.kinds != "cardiac").to_numpy(), top=4)
    assert list(table["outcome"]) == [False] * 3
    assert sorted(table["mode1"][0].split("; ")) == ["0", "1", "2", "3"]
    assert table["rate"][0] > 0.9 > 0.1 > table["rate"][1]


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


def test_a_component_without_cases_or_without_samples_has_no_odds_ratio(two_kinds):
    model, counts, y = two_kinds
    table = sd.phenotypes(model, counts, y & (np.arange(50) < 30))
    assert table[["odds_ratio", "low", "high"]].isna().all(axis=None)
    assert table.loc[1, ["rate", "rate_low"]].tolist() == pytest.approx([0, 0])
    assert sd.phenotypes(model, counts[:30], y[:30])["odds_ratio"].isna().all()


def test_a_separating_share_and_a_covariate_that_repeats_the_component_are_not_estimable(two_kinds):
    model, counts, y = two_kinds
    assert sd.phenotypes(model, counts, counts[:, 0] > 0)[["odds_ratio", "coefficient"]].isna().all(axis=None)
    assert sd.phenotypes(model, counts, y, adjust=counts[:, 0])["odds_ratio"].isna().all()


def test_members_in_few_groups_get_no_interval(two_kinds):
    table = sd.phenotypes(*two_kinds, groups=np.r_[np.arange(30) % 2, 2:22]).set_index("component")
    assert table.loc[0, "odds_ratio"] == pytest.approx(6)
    assert table.loc[0, ["low", "high", "rate_low", "rate_high"]].isna().all()
    assert table["groups"].to_dict() == {0: 2, 1: 20}


@pytest.fixture(scope="module")
def confounded():
    """Ward B holds most of the first component and most of the cases. Within a ward, the odds ratio is 1."""
    cells = {("A", 0): (2, 18), ("A", 1): (8, 72), ("B", 0): (40, 40), ("B", 1): (10, 10)}
    rows = [(*cell, n < cases) for cell, (cases, others) in cells.items() for n in range(cases + others)]
    table = pd.DataFrame(rows, [f"s{n}" for n in range(200)], ["ward", "kind", "died"]).rename_axis("stay")
    counts = np.eye(2)[table["kind"]]
    X = labelled(counts, stay=table.index, code=["a", "b"])
    return (
        sd.CPAPR(2, init=[counts * [2, 1], np.eye(2)], max_iter=0).fit(X),
        X,
        table.sample(frac=1, random_state=0),
    )


def test_adjusting_removes_a_confounder_in_any_form_of_table(confounded):
    model, X, table = confounded
    assert sd.phenotypes(model, X, table["died"])["odds_ratio"][0] == pytest.approx(42 * 82 / (58 * 18))
    twice = table[["ward"]].assign(is_b=(table["ward"] == "B") * 1e9)
    for adjust in table["ward"], table[["ward"]].reset_index(), {"ward": table["ward"]}, twice:
        found = sd.phenotypes(model, X, table["died"], adjust=adjust)
        assert found["odds_ratio"].tolist() == pytest.approx([1, 1], abs=1e-6)
        assert found["coefficient"].tolist() == pytest.approx([0, 0], abs=1e-3)
        # The wards' inverse variances add: each is n p (1 − p) times the variance of membership.
        assert found["high"][0] == pytest.approx(np.exp(1.96 / np.sqrt(16 * 0.09 + 16 * 0.25)), rel=1e-3)
    assert found.loc[0, ["variable", "adjusted_for"]].tolist() == [
        "died",
        "ward (as classes), is_b (as a number)",
    ]


def test_a_class_of_a_covariate_without_cases_only_drops_out(confounded):
    model, X, table = confounded
    died, groups = table["died"] & (table["ward"] == "B"), pd.Series(np.arange(200) // 2, table.index)
    found = sd.phenotypes(model, X, died, adjust=table["ward"], groups=groups)
    assert found["odds_ratio"].tolist() == pytest.approx([1, 1], abs=1e-6)
    assert np.exp(1.96 / 2) < found["high"][0] < np.exp(1.3 * 1.96 / 2)


def test_samples_that_lack_a_covariate_are_left_out(confounded, caplog):
    model, X, table = confounded
    found = sd.phenotypes(model, X, table["died"], adjust=table["ward"][10:].replace("A", "NA"))
    assert found["samples"].sum() == (table["ward"][10:] == "B").sum()
    assert "which have no ward" in caplog.text


def test_amounts_get_means_and_differences(two_kinds):
    model, counts, _ = two_kinds
    days = np.random.default_rng(0).gamma(4, 2, 50) + 5 * counts[:, 0]
    for y in days, days.astype(str):
        first, second = sd.phenotypes(model, counts, y).itertuples()
        assert (first.mean, second.mean, first.overall_mean) == pytest.approx(
            (days[:30].mean(), days[30:].mean(), days.mean())
        )
    test = ttest_ind(days[:30], days[30:], equal_var=False).confidence_interval()
    assert (first.low, first.high) == pytest.approx(test, rel=0.05)
    assert (first.mean_low, first.mean_high) == pytest.approx(ttest_1samp(days[:30], 0).confidence_interval())
    assert first.coefficient == pytest.approx(first.difference * np.sqrt(0.6 * 0.4), rel=1e-3)


@pytest.mark.parametrize(
    ("y", "kind", "rows"),
    [
        (np.arange(50) % 3, "auto", 6),
        (np.arange(50) % 3, "amounts", 2),
        (np.arange(50) % 3 / 2, "auto", 2),
        (np.arange(50) % 12, "auto", 2),
        (np.arange(50) % 12, "classes", 24),
        (pd.Categorical(np.arange(50) % 12), "auto", 24),
    ],
)
def test_numbers_are_amounts_unless_they_are_a_few_codes(two_kinds, y, kind, rows):
    assert len(sd.phenotypes(*two_kinds[:2], y, kind=kind)) == rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [*map(str, range(49)), ">89"]}, "'>89' where finite numbers"),
        ({"y": np.r_[np.inf, 1:50]}, "where finite numbers"),
        ({"adjust": [f"id {n}" for n in range(50)]}, "neither numbers nor classes"),
        ({"adjust": np.ones(3)}, "adjust cannot be used"),
        ({"adjust": np.full(50, np.nan)}, "No sample has a value"),
        ({"kind": "rates"}, "kind must be"),
    ],
)
def test_what_is_neither_a_class_nor_an_amount_is_refused(two_kinds, options, message):
    with pytest.raises(ValueError, match=message):
        sd.phenotypes(*two_kinds[:2], **({"y": two_kinds[2]} | options))


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_the_output_that_scikit_learn_is_set_to_changes_nothing(confounded, output):
    model, X, table = confounded
    expected = sd.phenotypes(model, X, table["died"])
    with sklearn.config_context(transform_output=output):
        pd.testing.assert_frame_equal(sd.phenotypes(model, X, table["died"]), expected)
        sd.compare(X, table["died"], [2], folds=3, models=["cp-apr", "marginals"], n_jobs=1)


def test_text_is_classes_even_in_digits_unless_most_samples_differ(two_kinds):
    model, counts, _ = two_kinds
    store = np.r_[[1] * 5, [2] * 20, [3] * 5, [1] * 8, [2] * 4, [3] * 8]
    y = 10.5 * (store == 2) + counts[:, 0]

    def difference(y, adjust):
        return sd.phenotypes(model, counts, y, adjust=adjust, kind="amounts")["difference"][0]

    assert difference(y, store) == pytest.approx(1 + 10.5 * (20 / 30 - 4 / 20))
    for text in store.astype(str), np.char.zfill(store.astype(str), 6):
        assert difference(y, text) == pytest.approx(1)
    spend = np.arange(50) ** 2 / 4
    assert difference(spend + counts[:, 0], spend.astype(str)) == pytest.approx(1)
    with pytest.raises(ValueError, match="'>89' where finite numbers"):
        difference(y, [*map(str, np.arange(49) % 20), ">89"])
    assert "rate" in sd.phenotypes(model, counts, [f"{n % 12:03}" for n in range(50)])


def test_row_numbers_are_taken_for_labels_only_if_the_samples_have_those(two_kinds):
    _, counts, y = two_kinds

    def odds_ratio(ids, y, **options):
        X = labelled(counts, household=list(ids), code=["a", "b"])
        model = sd.CPAPR(2, init=[counts, np.eye(2)], max_iter=0).fit(X)
        return sd.phenotypes(model, X, y, **options)["odds_ratio"][0]

    for options in {"y": pd.Series(y)}, {"groups": pd.Series(range(50))}, {"adjust": pd.DataFrame({"a": y})}:
        with pytest.raises(ValueError, match=r"by row number.*set_index\('household'\)"):
            odds_ratio(range(1, 51), **({"y": y} | options))
    padded = pd.Series([False, *y])
    for by_label in padded.rename_axis("household"), padded.to_dict(), pd.Series(y, range(1, 51)):
        assert odds_ratio(range(1, 51), by_label) == pytest.approx(6)
    assert odds_ratio(map(str, reversed(range(50))), pd.Series(y[::-1])) == pytest.approx(6)
    assert sd.phenotypes(*two_kinds[:2], pd.Series(y))["odds_ratio"][0] == pytest.approx(6)


def test_a_sample_is_a_member_of_the_component_that_holds_most_of_its_observed_data():
    # The last twenty are seen only in the first month, which has a hundredth of the second component.
    months = np.array([[0.5, 0.01], [0.5, 0.99]])
    amounts = np.repeat([[200, 100], [0, 300], [200, 500]], [12, 14, 20], axis=0)
    seen = np.ones((46, 2))
    seen[26:, 1] = 0
    dense = np.einsum("ir,jr,kr,ik->ijk", amounts, np.eye(2), months, seen)
    exposure = Exposure.of(dense.shape, (0, 2), np.argwhere(seen).T, 1)
    X = sd.SparseTensor(np.argwhere(dense), dense[dense > 0], dense.shape, exposure=exposure)
    model = sd.CPAPR(2, init=[amounts + 1.0, np.eye(2), months]).fit(X)
    rates = model.transform(X)
    assert rates[-1].argmax() == rates[12].argmax() != rates[0].argmax()
    assert sorted(sd.phenotypes(model, X, np.arange(46) % 2)["samples"]) == [14, 32]
    assert "32 of the 46 samples" in sd.report(model)
