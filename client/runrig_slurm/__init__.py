"""Slurm's commands, over Runrig's public client. `runrig slurm install` puts them on a path."""
