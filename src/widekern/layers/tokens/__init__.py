"""A network's limit on tokens: the positions of sequences, the nodes of graphs, or the pixels that attention mixes.

The tokens of a few examples are laid end to end in a `bundle`, with no padding between them. The covariance of two
bundles is then one matrix, and every layer either treats each entry alone or multiplies both sides by a sparse matrix.
A `track` follows a bundle through the network against itself, and records the `steps` with the variances and attention
weights that they need. Two tracks give the kernel between their bundles.
`widekern.layers.token_rules` says which steps each layer takes.
"""
