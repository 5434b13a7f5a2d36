"""What a container is given. tests/cluster/nodes/test_images.py runs real ones."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from runrig_agent.runner.containers import arguments, script
from runrig_agent.runner.messages import Image
from runrig_agent.runner.process.launch import Account


def command_line(runtime, **changes):
    image = Image(runtime, runtime, "the-image", {}, rootless=runtime == "apptainer")
    account = Account("own", os.geteuid(), os.getegid(), "/")
    plan = arguments.Plan(image, "r", account, [], "/control", "/tmp", [], gpus=False, nvidia=False)
    return arguments.to_start(plan._replace(**changes))


@pytest.mark.parametrize(
    ("runtime", "option"),
    [("podman", "--device=nvidia.com/gpu=all"), ("docker", "--gpus=all"), ("apptainer", "--nv")],
)
def test_only_a_task_with_a_card_gets_the_driver(runtime, option):
    assert option in command_line(runtime, gpus=True, nvidia=True)
    assert option not in command_line(runtime)


def test_a_folders_name_cannot_add_a_mount(tmp_path):
    (odd := tmp_path / "a:ro,/root:/b").mkdir(parents=True)
    mounts = [word for word in command_line("apptainer", folder=str(odd)) if "--bind" in word]
    assert mounts == ["--bind=/control:/.runrig", f"--bind={tmp_path}:{tmp_path}"]


def test_root_mounts_a_folder_of_anothers_only_to_be_read():
    stranger = Account("stranger", 1234, 1234, "/")
    assert "--volume=/etc:/etc:ro" in command_line("docker", account=stranger, folder="/etc")
    assert "--volume=/tmp:/tmp" in command_line("docker", account=stranger, folder="/tmp")


@pytest.mark.root
@pytest.mark.parametrize(
    ("mode", "owner", "mounted"),
    [(0o755, 0, "a/b"), (0o700, 0, "a"), (0o1777, 0, "a"), (0o775, 0, "a"), (0o755, 1234, "a")],
)
def test_root_mounts_nothing_that_an_account_could_swap_or_not_reach(mode, owner, mounted):
    with tempfile.TemporaryDirectory(dir="/run") as top:
        os.chmod(top, 0o755)
        (inner := Path(top, "a/b")).mkdir(parents=True)
        inner.parent.chmod(mode)
        os.chown(inner.parent, owner, 0)
        assert arguments.mount_point(str(inner), guarded=True) == f"{top}/{mounted}"
        assert arguments.mount_point(str(inner), guarded=False) == str(inner)


@pytest.mark.parametrize("shell", [["sh"], ["bash", "--posix"]])
@pytest.mark.parametrize(
    ("ending", "code"),
    [("exit 0", 0), ("exit 139", 139), ("kill -KILL $$", -9), ("kill -TERM $$", -signal.SIGTERM)],
)
def test_the_script_passes_everything_on_and_tells_how_it_ended(tmp_path, shell, ending, code):
    odd = 'it\'s "$(odd)" {x}\n\\ caf\udce9'
    argv = ["sh", "-c", f'printf "%s|" "$0" "$ODD" $(umask; ulimit -n); {ending}', odd]
    text = script.write(argv, str(tmp_path), {"ODD": odd, "not-a-name": ""}, 0o027, {"nofile": 99})
    # Outside a container, nothing may kill all that it can.
    text = text.replace(b"kill -9 -1", b":").replace(b"/.runrig", os.fsencode(tmp_path))
    for name, content in {"script": text, "hold": b"", "gate": b"\n"}.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run([*shell, tmp_path / "script"], capture_output=True)
    assert (done.stdout, done.stderr) == (os.fsencode(f"{odd}|{odd}|0027|99|"), b"")
    status = script.wait_status((tmp_path / "report").read_text(errors="replace").splitlines())
    assert os.waitstatus_to_exitcode(status) == code
