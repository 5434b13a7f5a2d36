"""Brings what calls print, log and warn of to this process, while they run."""
