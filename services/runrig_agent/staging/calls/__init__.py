"""The large arguments and values of an `Executor`'s calls."""
