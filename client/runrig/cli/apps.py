"""app add, app list and app deprecate."""

import os
from itertools import islice

import click

from runrig import app_folders, preflight
from runrig.api import Api, Json
from runrig.app_folders import Build, Given
from runrig.cli import options, printing, uploading
from runrig.cli.printing import notice
from runrig.cli.progress import ByteBar
from runrig_shared import limits, platforms
from runrig_shared.config import table
from runrig_shared.errors import BadInput, Refusal
from runrig_shared.manifest import shown
from runrig_shared.trees import Contents, Found, walk

NAME = options.Parsed("name", table.name)
NUMBER = options.Parsed("n", app_folders.parse_number)
PLATFORM = options.Parsed("name", platforms.parse)
PLAN_CLASS = options.Parsed("name", lambda text: text and table.name(text))


@click.group()
def app() -> None:
    """Register programs whose best build is chosen for each node.

    \b
    Examples:
      runrig app add fit build/fit
      runrig app add fit build/fit-gpu --plan-class cuda
      runrig run --app fit --array 1-100 -- --seed '{index}'
    """


@app.command()
@click.argument("name", type=NAME)
@click.argument("path", type=click.Path())
@click.option("--version", "number", type=NUMBER, help="Its number. Default: the next.")
@click.option(
    "--platform", type=PLATFORM, help="x86_64, arm64, or any for a script. Default: this machine's."
)
@click.option("--plan-class", type=PLAN_CLASS, help="What it needs: mt, avx2, cuda, opencl...")
@click.option(
    "--main", metavar="FILE", help="The program in a folder. Default: its one executable."
)
@options.as_json
def add(
    name: str,
    path: str,
    number: int | None,
    platform: str | None,
    plan_class: str | None,
    main: str | None,
    json_output: bool,
) -> None:
    """Upload a program, a folder or a tree of versions (administrators).

    A folder's name may end in :PLAN_CLASS. A tree holds folders named VERSION/PLATFORM or
    VERSION/PLATFORM:PLAN_CLASS. Adding what is already there changes nothing.

    \b
    Examples:
      runrig app add fit ./fit.sh --platform any
      runrig app add fit build:cuda --main bin/fit
      runrig app add primes examples/apps/primes
    """
    builds = app_folders.find(path, Given(number, platform, plan_class), main)
    trees, api = [_files(build) for build in builds], Api()
    if not api.get("/me")["admin"]:  # before gigabytes are read
        raise Refusal("forbidden", "only an administrator may add an app")
    with ByteBar("Reading") as bar:
        bar.expect(sum(each.entry.size for tree in trees for each in tree))
        contents = Contents(bar.advance)
        digests = [contents.manifest(tree) for tree in trees]
    api.connection.close()  # it may have been idle for too long
    uploading.send(api, list(contents.sources.values()))

    known = [each for each in api.get("/apps")["versions"] if each["app"] == name]
    versions = [_version(build, files, known) for build, files in zip(builds, digests, strict=True)]
    added = api.post("/apps", {"app": name, "versions": versions})["versions"]
    for version in added:
        if version["state"] == "deprecated":
            notice(f"{version['id']} stays deprecated: to run it again, give it a new number.")
        elif any(each["id"] == version["id"] for each in known):
            notice(f"{version['id']} was already there.")
    _print(added, json_output)


@app.command("list")
@click.argument("name", type=NAME, required=False)
@options.as_json
def list_apps(name: str | None, json_output: bool) -> None:
    """List the versions of an app, or of all, with their measured speeds.

    \b
    Example:
      runrig app list fit
    """
    versions = Api().get("/apps", app=name)["versions"]
    if versions or json_output:
        _print(versions, json_output)
    else:
        notice("There are no apps: `runrig app add` registers one.")


@app.command()
@click.argument("name", type=NAME)
@click.option("--version", "number", type=NUMBER, help="Only those with this number.")
@click.option("--platform", type=PLATFORM, help="Only those for this platform.")
@click.option("--plan-class", type=PLAN_CLASS, help="Only those of this class; '' for none.")
@click.option("--all", "everything", is_flag=True, help="Every version of the app.")
@options.as_json
def deprecate(name: str, everything: bool, json_output: bool, **filters: object) -> None:
    """Stop choosing some versions, for good (administrators).

    Running tasks finish. The version before each becomes current again.

    \b
    Examples:
      runrig app deprecate fit --version 3
      runrig app deprecate fit --plan-class cuda
    """
    if everything == any(value is not None for value in filters.values()):
        raise BadInput("say which versions: either --all, or --version, --platform or --plan-class")
    api = Api()
    _print(api.post("/apps/deprecate", {"app": name, **filters})["versions"], json_output)
    if all(each["state"] != "current" for each in api.get("/apps", app=name)["versions"]):
        notice(f"{name} has no current version now, so its jobs wait until one is added.")


def _files(build: Build) -> list[Found]:
    def skipped(path: bytes) -> None:
        notice(f"Left out {shown(path)}, which is neither a file nor a folder.")

    alone = not build.path.is_dir()
    program = build.path if alone else build.path / build.main
    if build.platform == platforms.ANY or "linux" in build.platform:
        preflight.check_in_folder([str(program)], "/", {}, may_appear=False)
    found = walk(build.path, os.fsencode(build.main) if alone else b"", skipped)
    return list(islice(found, limits.MAX_ENTRIES + 1))  # enough to be refused


def _version(build: Build, files: str, known: list[Json]) -> Json:
    """Given no number, it takes the next, unless it is the current version over again."""
    where = {"platform": build.platform, "plan_class": build.plan_class}
    version: Json = {**where, "files": files, "main": build.main}
    line = [each for each in known if where.items() <= each.items()]
    same = [each for each in line if each["state"] == "current" and version.items() <= each.items()]
    if (number := build.number) is None:
        number = same[0]["number"] if same else 1 + max((v["number"] for v in line), default=0)
    return {**version, "number": number}


def _print(versions: list[Json], json_output: bool) -> None:
    if json_output:
        printing.as_json_list(versions)
        return
    printing.table(
        ("APP", "VERSION", "PLATFORM", "PLAN CLASS", "STATE", "MAIN", "GFLOPS", "ADDED"),
        (
            (
                each["app"],
                each["number"],
                each["platform"],
                each["plan_class"] or None,
                each["state"],
                each["main"],
                _speeds([speed["flops"] / 1e9 for speed in each["speeds"]]),
                printing.moment(each["added"]),
            )
            for each in versions
        ),
    )


def _speeds(speeds: list[float]) -> str | None:
    """From its slowest node and device to its fastest."""
    ends = (min(speeds), max(speeds)) if speeds else ()
    return " to ".join(dict.fromkeys(f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in ends)) or None
