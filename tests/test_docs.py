"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest

import swiftdask as sd
from tests.fixtures.manual import GUIDE, ROOT, blocks, write_export

OTHER_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def script(page, folder):
    (folder / "page.py").write_text(blocks(page, "python"))
    return str(folder / "page.py")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """Return the folder in which the tutorial has run, and the tutorial's variables."""
    folder = tmp_path_factory.mktemp("tutorial")
    write_export(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, runpy.run_path(script(GUIDE[0], folder))


def test_the_tutorial_finds_what_it_says(tutorial):
    _, found = tutorial
    assert found["rank"] == 4
    assert found["resampled"].stability.min() > 0.9
    assert "Sepsis" in found["deaths"]["diagnosis"].iloc[0]


@pytest.mark.parametrize("page", GUIDE[1:], ids=lambda page: page.name)
def test_the_guide_runs_after_the_tutorial(page, tutorial, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tutorial[0], tmp_path / "export"))
    assert "sd" in runpy.run_path(script(page, tmp_path))


@pytest.mark.parametrize("page", [p for p in OTHER_PAGES if blocks(p, "python")], ids=lambda page: page.name)
def test_the_other_examples_run(page, tmp_path):
    ran = subprocess.run(
        [sys.executable, script(page, tmp_path)], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr


def test_the_guide_stays_short():
    assert sum(len(page.read_text().split()) for page in GUIDE) <= 10_000


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_outside_the_site_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / name).read_text()):
        target = ROOT / (path or name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_site_has_no_broken_link_and_describes_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    reference = "".join(page.read_text() for page in (tmp_path / "reference").glob("*.html"))
    described = set(re.findall(r'id="(swiftdask\.[\w.]+)"', reference))
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (sd, sd.costs)
        for name in module.__all__
    }
    assert public.keys() - described == {"swiftdask.costs"}  # That module has a page to itself.
    assert [name for name, value in public.items() if not value.__doc__] == []
