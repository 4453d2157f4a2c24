import shutil

import pytest

import swiftdask as sd
from swiftdask.estimators.checkpoints import Checkpoints
from swiftdask.io.stores.archive import FORMAT_VERSION, open_archive
from tests.storage.test_released_formats import RELEASED, TENSOR


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_checkpoint_keeps_the_format_under_which_its_fit_began(tmp_path):
    checkpoint = shutil.copytree(RELEASED[2] / "checkpoint", tmp_path / "checkpoint")
    model = sd.SWIFT(**sd.load_model(RELEASED[2] / "model").get_params() | {"max_iter": 4})
    model.fit(TENSOR, checkpoint=checkpoint, resume=True)
    rewritten = open_archive(checkpoint, "checkpoint")
    assert (rewritten.version, rewritten.contents["first_format"]) == (FORMAT_VERSION, 3)
    model.set_params(max_iter=6).fit(TENSOR, checkpoint=checkpoint, resume=True)
    assert open_archive(checkpoint, "checkpoint").contents["first_format"] == 3
    assert Checkpoints(tmp_path / "new", TENSOR, {}, resume=True).first_format == FORMAT_VERSION
