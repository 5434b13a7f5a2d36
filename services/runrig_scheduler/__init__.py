"""Decides where: filters and scores its share of the nodes, and proposes."""
