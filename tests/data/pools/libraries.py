"""Prints the results of a grid search and of Dask's graphs: first locally, then on the cluster."""

import dask
import dask.array
import dask.bag
import joblib
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import runrig


def search():
    grid = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.01, 1]}, n_jobs=-1)
    grid.fit(*load_iris(return_X_y=True))
    print(grid.best_params_, grid.cv_results_["mean_test_score"].tolist())


def graphs(scheduler):
    table = dask.array.random.default_rng(1).normal(size=(200, 200), chunks=100)
    words = dask.bag.from_sequence(["run", "rig", "run"], npartitions=2).frequencies()
    total, counts = dask.compute((table @ table.T).std(), words, scheduler=scheduler)
    print(f"{total:.10f}", sorted(counts))


with joblib.parallel_config(backend="sequential"):
    search()
graphs("sync")

with runrig.Executor(ship=True, name="graphs") as pool:
    runrig.register_joblib(ship=True)
    with joblib.parallel_config(backend="runrig"):
        search()
    graphs(pool)
