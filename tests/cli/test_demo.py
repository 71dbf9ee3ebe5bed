import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from memejax.cli import app


@pytest.mark.slow
def test_the_demo_finds_the_published_energy_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "memejax-demo.png").write_text("mine")
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    assert "Found -108.3156" in result.output
    assert imread(tmp_path / "memejax-demo-2.png").std() > 0
    assert (tmp_path / "memejax-demo.png").read_text() == "mine"


def test_an_unknown_cluster_is_refused():
    result = CliRunner().invoke(app, ["demo", "--atoms", "5"])
    assert result.exit_code == 2
    assert "choose one of" in result.output
