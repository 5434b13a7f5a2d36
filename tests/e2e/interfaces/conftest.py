import pytest

import runrig


@pytest.fixture
def executor(cluster, tmp_path, monkeypatch):
    """Makes executors, and interrupts those that a test leaves."""
    monkeypatch.chdir(tmp_path)
    made = []
    with runrig.Client(home=cluster.home.path) as client:

        def make(*args, **options):
            made.append(runrig.Executor(*args, client=client, **options))
            return made[-1]

        yield make
    for each in made:
        each.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
