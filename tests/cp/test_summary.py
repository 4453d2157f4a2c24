import numpy as np

import swiftdask as sd
from tests.fixtures.clinic import labelled


def test_a_notebook_shows_labels_as_text_and_names_no_sample():
    tensor = labelled(np.diag([3.0, 1.0]), patient=["secret-1", "secret-2"], drug=["<i>a</i>", "b"])
    model = sd.CPAPR(2).fit(tensor)
    for page in tensor._repr_html_(), model._repr_mimebundle_()["text/html"]:
        assert "&lt;i&gt;a&lt;/i&gt;" in page
        assert "<i>" not in page
        assert "secret" not in page
    assert "75.0%" in model._repr_html_()


def test_an_unfitted_model_shows_its_parameters():
    assert "sinkhorn_steps" in sd.SWIFT()._repr_html_()
