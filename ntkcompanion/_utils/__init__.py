"""Private utilities that any layer may import."""
