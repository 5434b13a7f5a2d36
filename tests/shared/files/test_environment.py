"""Where a shipped project's packages come from, and which edits build them again."""

import pytest

from runrig_shared.errors import BadInput
from runrig_shared.files import environment, manifest
from runrig_shared.files.manifest import Entry

PROJECT, PACKAGE = "[project]\nname = 'a'\n", "[project]\nname = 'a'\n[build-system]\n"


def shipped(files):
    data = {name.encode(): text.encode() for name, text in files.items()}
    entries = {
        path: Entry(path, "file", 0o644, len(text), manifest.digest_of(text))
        for path, text in data.items()
    }
    entries |= {path: Entry(path, "folder") for path in manifest.folders_of(data)}
    return entries, lambda entry: data[entry.path]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.py": "", "docs/requirements.txt": ""}, ""),
        ({"pyproject.toml": "[tool.ruff]"}, ""),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": ""}, "requirements.txt"),
        ({"pyproject.toml": "\ufeff" + PACKAGE}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.uv.workspace]\nmembers = []"}, "pyproject.toml"),
        ({"pyproject.toml": PROJECT, "requirements.txt": ""}, "pyproject.toml requirements.txt"),
        ({"pyproject.toml": PACKAGE, "requirements.txt": ""}, ". requirements.txt"),
        ({"pyproject.toml": "[build-system]\n[tool.poetry]"}, "."),
        ({"setup.py": ""}, "."),
        ({"environment.yaml": "", "pyproject.toml": PACKAGE}, "environment.yaml"),
        ({"uv.lock": "", "pyproject.toml": PACKAGE, "environment.yml": ""}, "uv.lock"),
    ],
)
def test_packages_come_from_what_is_there(files, expected):
    assert environment.sources(*shipped(files)) == tuple(expected.split())


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"uv.lock": ""}, "without pyproject.toml"),
        ({"pyproject.toml": "[project\n"}, "not valid TOML: .* line 1"),
        ({"pyproject.toml": "tool.uv.sources.b.path = '../b'"}, r"\.\./b, .*move it inside"),
        ({"pyproject.toml": "tool.uv.sources.b.path = 'libs/b'"}, "libs/b, .*--input"),
        ({"requirements.txt": "six\n-e ../b\r\n"}, r"requirements.txt depends on \.\./b,"),
        ({"environment.yml": "dependencies:\n- pip:\n  - -r ../b.txt"}, r"\.\./b.txt"),
    ],
)
def test_what_cannot_be_installed_is_refused(files, words):
    with pytest.raises(BadInput, match=words):
        environment.sources(*shipped(files))


def test_only_the_files_that_an_installer_goes_by_change_the_digest():
    deciding = {
        "pyproject.toml": PACKAGE + "# README.md\n",
        "uv.lock": "",
        ".python-version": "",
        "requirements.txt": "-rlists/base.txt\n--find-links wheels\n./vendor/c.tar.gz\n",
        "lists/base.txt": "-c pins.txt\n-r ../requirements.txt\n-r frozen.lock\n",
        "lists/frozen.lock": "",
        "lists/pins.txt": "",
        "wheels/b.whl": "",
        "vendor/c.tar.gz": "",
        "libs/fast/setup.py": "read(Path('needs') / 'base.txt')",
        "libs/fast/needs/base.txt": "",
        "libs/fast/solver.F90": "",
        "libs/plain/pyproject.toml": "[tool.setuptools]\next-modules = []",
        "libs/plain/loop.c": "",
        "libs/rpc/pyproject.toml": "",
        "libs/rpc/hatch_build.py": "",
        "libs/rpc/api.proto": "",
        "libs/fast/loop.pyx": "",
    }
    others = "README.md a/__init__.py a/setup.py a/kernel.c data.txt libs/fast/x.py lists/dev.txt"
    others += " libs/plain/__init__.py libs/fast/needs/docs.txt"
    files = deciding | dict.fromkeys(others.split(), "")
    before = environment.digest(*shipped(files))

    def matters(name):
        return environment.digest(*shipped(files | {name: files.get(name, "") + "\n"})) != before

    assert set(filter(matters, [*files, "a/new.py"])) == set(deciding)
