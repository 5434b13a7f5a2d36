"""Ranks the app versions that a node can run, and says why it refuses the others."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from runrig_shared.config import Config
from runrig_shared.events.apps import AppVersion, Pace, VersionChoice
from runrig_shared.events.hardware import Gpu
from runrig_shared.events.values import Needs, NodeInfo
from runrig_shared.scheduling import device_choices, plan_classes, platforms, requirements, speeds
from runrig_shared.scheduling.device_choices import DeviceChoice
from runrig_shared.scheduling.plan_classes import Plan
from runrig_shared.units import MILLI, format_cpus, plural

LONGEST_TRIAL = 600.0  # for one task, on a version that is expected to be slower
MAX_CACHED = 256  # rankings, for each node

_Candidate = tuple[DeviceChoice, int]  # with the number of its runs on this node


class Catalogue(NamedTuple):
    config: Config
    versions: Mapping[str, Sequence[AppVersion]]  # the current ones, by app
    paces: Mapping[str, Pace]  # over all nodes, by version


class Ranking(NamedTuple):
    choices: tuple[DeviceChoice, ...]  # best first
    refused: tuple[tuple[str, str], ...] = ()  # a version's id, and the cause


class NodeChoices:
    """Call it for the devices on which a node could run a task, best first."""

    def __init__(self, info: NodeInfo, catalogue: Catalogue | None = None) -> None:
        self.info, self.catalogue = info, catalogue
        self._cache: dict[Hashable, Ranking] = {}

    def __call__(self, needs: Needs) -> tuple[DeviceChoice, ...]:
        if needs.is_plain:
            return (DeviceChoice(self.info.room_for(needs)),)
        return self.ranking(needs).choices

    def ranking(self, needs: Needs) -> Ranking:
        size = needs.millicpus, needs.memory, needs.gpus, needs.gpu_memory, needs.uses
        key = size, needs.require, needs.app
        if key not in self._cache:
            if len(self._cache) >= MAX_CACHED:
                self._cache.clear()
            self._cache[key] = self._rank(needs)
        return self._cache[key]

    def _rank(self, needs: Needs) -> Ranking:
        if not needs.app:
            return Ranking(device_choices.for_command(self.info, needs))
        if self.catalogue is None:
            return Ranking(())
        candidates, refused = list[_Candidate](), []
        for version in self.catalogue.versions.get(needs.app, ()):
            found = list(_VersionOnNode(self.catalogue, self.info, needs, version).try_devices())
            candidates += (passed := [each for each in found if not isinstance(each, str)])
            if not passed:
                refused.append((version.id, "; ".join(dict.fromkeys(map(str, found)))))
        # A version that has had few runs gets the benefit of the doubt.
        candidates.sort(key=lambda each: -each[0].speed * (1 + 1 / max(1, each[1])))
        return Ranking(tuple(choice for choice, _ in candidates), tuple(refused))


def with_trials(ranked: tuple[DeviceChoice, ...], seconds: float | None) -> Sequence[DeviceChoice]:
    """Once the favourite has been measured, try first those that have not: a plan may be far out.

    A task takes the favourite `seconds`, and no version is tried that should take very long.
    """
    if len(ranked) < 2 or not ranked[0].measured or seconds is None:
        return ranked
    best = ranked[0].speed
    trials = [
        each._replace(speed=best, version=each.version.model_copy(update={"trial": True}))
        for each in ranked
        if each.version and not each.measured and seconds * best < LONGEST_TRIAL * each.speed
    ]
    return (*trials, *ranked)


class _VersionOnNode(NamedTuple):
    catalogue: Catalogue
    info: NodeInfo
    needs: Needs
    version: AppVersion

    def try_devices(self) -> Iterator[_Candidate | str]:
        """For the CPUs, or for each model of GPU: a candidate, or the cause of its refusal."""
        info, needs, version = self.info, self.needs, self.version
        if version.platform != platforms.ANY and version.platform not in info.host.platforms:
            own = next(iter(info.host.platforms), "of no known platform")
            yield f"needs the platform {version.platform}, and the node is {own}"
        elif plan_classes.uses_gpu(self.catalogue.config.plan_classes, version.plan_class):
            yield from self._try_gpus()
        elif needs.gpus:
            yield "uses no GPU, and the job asks for one"
        elif isinstance(plan := self._plan(None), str):
            yield plan
        else:
            yield self._candidate(self._cpus_for(plan), plan, format_cpus(plan.millicpus))

    def _try_gpus(self) -> Iterator[_Candidate | str]:
        models: dict[tuple[str, Plan], list[Gpu]] = defaultdict(list)
        if not self.info.gpus:
            yield "needs a GPU, and the node has none"
        for gpu in self.info.gpus:
            if not requirements.gpu_meets(gpu, self.needs.require):
                yield f"the {gpu.name} does not meet --require"
            elif isinstance(plan := self._plan(gpu), str):
                yield f"on the {gpu.name}, {plan}"
            else:
                models[gpu.name, plan].append(gpu)
        for (name, plan), gpus in models.items():
            count, memory = self.needs.gpus or plan.gpus, self.needs.gpu_memory or plan.gpu_memory
            if found := device_choices.on_gpus(gpus, self._cpus_for(plan).room, count, memory):
                yield self._candidate(found[0], plan, name)
            else:
                yield f"needs room on {plural(count, 'GPU')}, which the {name} does not offer"

    def _plan(self, gpu: Gpu | None) -> Plan | str:
        needs, (millicpus, memory, *_) = self.needs, self.info.capacity
        usable = millicpus if needs.millicpus == MILLI else needs.millicpus, needs.memory or memory
        classes, host = self.catalogue.config.plan_classes, self.info.host
        return plan_classes.plan(classes, self.version.plan_class, host, *usable, gpu)

    def _cpus_for(self, plan: Plan) -> DeviceChoice:
        """The plan class says how many CPUs, unless the job has."""
        needs = self.needs
        if needs.millicpus == MILLI:
            millicpus = max(1, min(plan.millicpus, self.info.capacity.millicpus))
            needs = needs.model_copy(update={"millicpus": millicpus})
        return DeviceChoice(self.info.room_for(needs))

    def _candidate(self, choice: DeviceChoice, plan: Plan, device: str) -> _Candidate:
        app, paces = self.version, self.info.paces
        here = next((pace for *key, pace in paces if key == [app.id, device]), Pace())
        everywhere = self.catalogue.paces.get(app.id, Pace())
        speed = speeds.projected(plan, self.info.host.flops, here, everywhere)
        version = VersionChoice(version=app, device=device, planned=plan.speed, peak=plan.peak)
        measured = here.samples > speeds.MEASURED
        return choice._replace(version=version, speed=speed, measured=measured), here.samples
