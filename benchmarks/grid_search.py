"""scikit-learn's `GridSearchCV` on two slots through RabbitMQ, in turn with joblib's own pool."""

import time
from functools import partial
from statistics import median

import joblib
import numpy
from joblib.externals.loky import get_reusable_executor
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import runrig
from benchmarks import report
from benchmarks.rig import rig

ROUNDS, SLOTS = 5, 2
TYPICAL = "An SVM on the digits, 100 fits"


def searches():
    """Each has an estimator, a grid and data. Each point of a grid is fitted five times."""
    svm = make_pipeline(StandardScaler(), SVC())
    widths = {"svc__C": numpy.logspace(-1, 2, 4), "svc__gamma": numpy.logspace(-4, 0, 5)}
    linear = SGDClassifier(max_iter=3, tol=None, random_state=0)
    large = make_classification(125_000, 100, random_state=0)
    tree = DecisionTreeClassifier(random_state=0)
    shapes = {"max_depth": range(1, 11), "min_samples_leaf": range(1, 21)}
    return {
        TYPICAL: (svm, widths, load_digits(return_X_y=True)),
        "A linear model on 100M, 30 fits": (linear, {"alpha": numpy.logspace(-5, 0, 6)}, large),
        "A tree on the irises, 1,000 fits": (tree, shapes, load_iris(return_X_y=True)),
    }


def run(estimator, grid, data, **config):
    """Return the seconds and the scores. There is no refit, which would be local with either."""
    search = GridSearchCV(estimator, grid, n_jobs=SLOTS, refit=False)
    with joblib.parallel_config(**config):
        began = time.perf_counter()
        search.fit(*data)
        took = time.perf_counter() - began
    return took, search.cv_results_["mean_test_score"].tolist()


def on_new_loky(search):
    get_reusable_executor(reuse=True).shutdown()
    return run(*search, backend="loky")


def on_new_pool(search, client):
    with runrig.Executor(client=client) as pool:
        return run(*search, backend="runrig", pool=pool)


def compare(ours, theirs):
    """Return a table's cells, and the median ratio of the rounds."""
    times = []
    for _ in range(ROUNDS):
        (our_time, our_scores), (their_time, their_scores) = ours(), theirs()
        assert our_scores == their_scores
        times.append((our_time, their_time, our_time / their_time))
    columns = list(zip(*times, strict=True))
    return [report.spread(column, 2) for column in columns], median(columns[-1])


def main():
    runrig.register_joblib()
    found, work = {}, searches()
    with rig("--broker", "local") as running:
        with runrig.Executor(client=running.client) as pool:
            for name, search in work.items():
                ours = partial(run, *search, backend="runrig", pool=pool)
                theirs = partial(run, *search, backend="loky")
                for warm_up in (ours, theirs):
                    warm_up()
                found[name] = compare(ours, theirs)
        found[f"{TYPICAL}, on new workers"] = compare(
            partial(on_new_pool, work[TYPICAL], running.client), partial(on_new_loky, work[TYPICAL])
        )
    header = ("search", "runrig, s: median (range)", "loky, s", "runrig / loky")
    rows = [(name, *cells) for name, (cells, _) in found.items()]
    report.table(f"GridSearchCV on {SLOTS} slots, {ROUNDS} rounds", header, rows)
    for name, (_, ratio) in found.items():
        report.target(f"{name}: time / loky's", ratio, at_most=1.1)
