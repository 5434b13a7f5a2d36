"""An executor's arguments, checked as those of `Client.submit` are."""

from typing import Any

from runrig import preflight, values
from runrig.api import Json
from runrig.client.arguments import _settings, checked, word
from runrig_shared import limits, requirements

_NUMBERS = ("cpus", "memory", "time", "gpus", "gpu_memory", "retries", "priority", "init_time")
_TEXTS = {"name": "name", "job_class": "class", "project": "project", "setup": "setup"}


def for_job(**given: Any) -> Json:
    body = {name: checked(name, values.OF_A_JOB[name], given[name]) for name in _NUMBERS}
    body |= {field: checked(name, word, given[name]) for name, field in _TEXTS.items()}
    env, require = (checked(name, _settings, given[name]) or [] for name in ("env", "require"))
    body |= {
        "max_running": checked(
            "max_workers", values.whole(1, limits.MAX_TASKS), given["max_workers"]
        ),
        "require": requirements.from_words(require),
        "env": preflight.environment(not (given["inputs"] or given["setup"]), env),
        "umask": preflight.umask(),
    }
    return {name: value for name, value in body.items() if value is not None}
