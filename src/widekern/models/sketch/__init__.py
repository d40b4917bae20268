"""Features whose inner products tend to a network's kernel, at a cost that is linear in the examples."""
