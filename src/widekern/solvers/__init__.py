"""Solvers for (K + ridge) x = y. Each answer comes with a report of how well it solves that system."""
