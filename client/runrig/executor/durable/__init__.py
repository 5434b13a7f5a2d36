"""`Executor(key=...)`: gives each call a key that is the same whenever the call is."""
