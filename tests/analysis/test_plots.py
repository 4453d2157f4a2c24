import numpy as np
import pytest

import swiftdask as sd


def test_components_are_drawn_with_their_names_as_plain_text(clinic_model):
    loadings = (
        clinic_model.components(2).query("component == 2 and mode == 'drug'").set_index("label")["loading"]
    )
    broken_mathtext = r"$5 \nope{ $"
    names = {"drug": {loadings.index[0]: broken_mathtext}}
    figure = sd.plot_components(clinic_model, [2], top=2, names=names)
    assert figure._repr_png_().startswith(b"\x89PNG")
    bars, curve = figure.axes
    assert [label.get_text() for label in bars.get_yticklabels()] == [broken_mathtext, loadings.index[1]]
    assert [bar.get_width() for bar in bars.patches] == pytest.approx(loadings.tolist())
    assert curve.lines[0].get_ydata() == pytest.approx(clinic_model.calibrated().factors[2][:, 2])


def test_the_plots_of_the_fit_show_its_numbers(clinic, clinic_model):
    heights = [bar.get_height() for bar in sd.plot_weights(clinic_model).axes[0].patches]
    assert heights == pytest.approx(clinic_model.calibrated().weights / clinic.sum())
    assert sd.plot_convergence(clinic_model).axes[0].lines[0].get_ydata()[-1] == clinic_model.objective_
    first, second = (
        [factor[:, [component]] for factor in clinic_model.calibrated().factors[1:]] for component in (0, 1)
    )
    image = sd.plot_similarity(clinic_model).axes[0].images[0].get_array()
    assert image[0, 1] == pytest.approx(sd.factor_match_score(first, second))


def test_a_component_that_does_not_exist_is_refused(clinic_model):
    with pytest.raises(ValueError, match="0 to 2"):
        sd.plot_components(clinic_model, [3])


def test_a_lines_recovered_shape_is_drawn_before_the_datas():
    at = np.arange(60)
    X = np.exp(-0.5 * ((at - 30 - np.random.default_rng(0).normal(0, 3, (40, 1))) / 1.5) ** 2)
    model = sd.SWIFT(1, costs={1: "line"}, n_jobs=1).fit(X * (X > 1e-6))
    [axes] = sd.plot_components(model).axes
    behind = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert behind == pytest.approx(X.sum(axis=0).max() / X.sum(), rel=0.01)
    assert axes.lines[0].get_ydata().max() > 1.2 * behind
    assert '<polygon class="smeared"' in sd.report(model)
