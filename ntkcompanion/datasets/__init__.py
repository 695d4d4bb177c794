"""Samplers, target functions and loaders."""
