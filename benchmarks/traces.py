"""The default policy beside EASY, on the workload traces in ../shared/data/swf."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import report
from runrig_cluster.simulation.traces import metrics, replay, swf

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "swf"
PUBLISHED_EASY = 92.58  # on the KTH trace


def measure(path, policy):
    trace = swf.read(str(path), None)
    return metrics.summarise(trace, replay.run(trace, policy, lambda ended: None))


def main():
    if not (paths := sorted(FOLDER.glob("*.swf.gz"))):
        print(f"Skipping the traces, as {FOLDER} has none.")
        return
    runs = [(path, policy) for path in paths for policy in ("default", "easy")]
    with ProcessPoolExecutor(2) as pool:
        found = dict(zip(runs, pool.map(measure, *zip(*runs, strict=True)), strict=True))
    rows = [
        (
            path.name.partition("-")[0],
            policy,
            f"{each['mean_bounded_slowdown']:.2f}",
            f"{each['mean_wait'] / 60:.1f}",
            f"{each['max_wait'] / 3600:.1f}",
        )
        for (path, policy), each in found.items()
    ]
    header = ("trace", "policy", "mean bounded slowdown", "mean wait, min", "longest wait, h")
    report.table("Replays on the production cores", header, rows)
    for path in (path for path in paths if path.name.startswith("KTH")):
        default, easy = found[path, "default"], found[path, "easy"]
        off = abs(easy["mean_bounded_slowdown"] / PUBLISHED_EASY - 1)
        report.target("KTH: EASY's distance from the published figure, %", 100 * off, at_most=2)
        report.target("KTH: the default's slowdown", default["mean_bounded_slowdown"], at_most=45)
        report.target("KTH: the default's longest wait, h", default["max_wait"] / 3600, at_most=120)
