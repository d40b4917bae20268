"""Vecchia's approximation: each row is conditioned on a few near ones that come before it, rather than on them all."""
