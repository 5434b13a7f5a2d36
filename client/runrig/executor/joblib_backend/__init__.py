"""A joblib back end whose batches are the calls of an `Executor`."""
