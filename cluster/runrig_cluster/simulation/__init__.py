"""The production cores, engines and stores on a simulated clock, network and disk.

Nothing here reads a real clock or an unseeded random number, so a seed replays exactly.
"""
