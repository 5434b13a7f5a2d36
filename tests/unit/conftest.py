import pytest
from click.testing import CliRunner

from runrig.cli import runrig


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """The command line in this process, in an empty folder, with no cluster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNRIG_HOME", str(tmp_path / "home"))
    for name in ("RUNRIG_URL", "RUNRIG_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return lambda *words: CliRunner().invoke(
        runrig, words, prog_name="runrig", catch_exceptions=False
    )
