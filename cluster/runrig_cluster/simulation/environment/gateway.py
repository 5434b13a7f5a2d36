"""Stands in for the gateway's work on untrusted nodes' output, going by its size alone."""

from runrig_cluster.simulation.environment.disk import LogSizes
from runrig_cluster.simulation.environment.world import Process
from runrig_gateway.core import Heard, Log, Vet, Vouched
from runrig_shared import limits
from runrig_shared.events.gateway import ResultsCompared
from runrig_shared.events.orchestrator import Answer, ComparisonWanted
from runrig_shared.service.engine import Output

ALIKE, UNLIKE = "a" * 64, "b" * 64  # A validator is given these bundles.


def serve_gateway(gateway: Process, logs: LogSizes, output: Output) -> None:
    for action in output.actions:
        if isinstance(action, Vet):
            gateway.post(Vouched(action.node, action.chunk, limits.MAX_OUTPUT))
        elif isinstance(action, Heard) and isinstance(action.event, ComparisonWanted):
            assert gateway.engine
            answer = _compare(action.event, logs)
            gateway.world.send(gateway, gateway.engine.to_message(answer, gateway.now))


def _compare(wanted: ComparisonWanted, logs: LogSizes) -> ResultsCompared:
    def is_whole(answer: Answer) -> bool:
        log = Log(answer.job, wanted.task, answer.attempt, answer.node, "stdout")
        return answer.stdout_size in (len(answer.stdout), logs.sizes.get(log))

    sizes = {each.number: each.stdout_size for each in wanted.answers if is_whole(each)}
    found = {(a, b): sizes[a] == sizes[b] for a, b in wanted.pairs if a in sizes and b in sizes}
    bundles = tuple((*pair, ALIKE if same else UNLIKE) for pair, same in found.items())
    compared = {} if wanted.for_validator else found
    return ResultsCompared(
        job=wanted.job,
        task=wanted.task,
        read=tuple(sizes),
        unreadable=tuple((a.number, "it is cut short") for a in wanted.answers if not is_whole(a)),
        same=tuple(pair for pair, same in compared.items() if same),
        different=tuple(pair for pair, same in compared.items() if not same),
        bundles=bundles if wanted.for_validator else (),
    )
