"""Runs any tile function: within a memory budget, on threads, a cluster or a GPU, and through a cache."""
