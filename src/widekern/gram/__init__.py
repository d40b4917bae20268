"""Runs any tile function: memory budgets, threads, and whole, streamed or triangular Gram matrices."""
