"""Adds and deprecates the versions of an app."""

import os
from itertools import islice

from runrig.api.connection import Api
from runrig.api.transport import Tell
from runrig.apps.build_folders import Build
from runrig.files import uploads
from runrig.files.meter import Meters
from runrig.submit import preflight
from runrig_shared import limits
from runrig_shared.answers.cluster import AppVersion, AppVersions
from runrig_shared.errors import Refused
from runrig_shared.files.manifest import display_path
from runrig_shared.files.trees import Found, walk
from runrig_shared.scheduling import platforms


def add(api: Api, name: str, builds: list[Build], meters: Meters) -> list[AppVersion]:
    trees = [_files(build, api.tell) for build in builds]
    if not api.me().admin:  # Find this out before reading gigabytes.
        raise Refused("forbidden", "only an administrator may add an app")
    size = sum(each.entry.size for tree in trees for each in tree)
    digests = uploads.Uploads(meters).add(api, size, lambda into: [*map(into.manifest, trees)])
    known = [each for each in api.get(AppVersions, "/apps").versions if each.app == name]
    versions = [
        {
            "platform": build.platform,
            "plan_class": build.plan_class,
            "files": files,
            "main": build.main,
            "number": _number(build, files, known) if build.number is None else build.number,
        }
        for build, files in zip(builds, digests, strict=True)
    ]
    added = api.post(AppVersions, "/apps", {"app": name, "versions": versions}).versions
    for version in added:
        if version.state == "deprecated":
            api.tell(f"{version.id} stays deprecated: to run it again, give it a new number.")
        elif any(each.id == version.id for each in known):
            api.tell(f"{version.id} was already there.")
    return added


def _files(build: Build, tell: Tell) -> list[Found]:
    def skipped(path: bytes) -> None:
        tell(f"Left out {display_path(path)}, which is neither a file nor a folder.")

    alone = not build.path.is_dir()
    program = build.path if alone else build.path / build.main
    if build.platform == platforms.ANY or "linux" in build.platform:
        preflight.check_in_folder([str(program)], "/", {}, may_appear=False)
    found = walk(build.path, os.fsencode(build.main) if alone else b"", skipped)
    return list(islice(found, limits.MAX_ENTRIES + 1))  # One too many is enough to be refused.


def _number(build: Build, files: str, known: list[AppVersion]) -> int:
    """A build with no number takes the next, unless it is the current version over again."""
    earlier = [v for v in known if (v.platform, v.plan_class) == (build.platform, build.plan_class)]
    same = [v for v in earlier if (v.state, v.files, v.main) == ("current", files, build.main)]
    return same[0].number if same else 1 + max((v.number for v in earlier), default=0)
