"""Finite-width networks and their training, on torch tensors."""
