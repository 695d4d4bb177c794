"""Training on a GPU: `trainer` runs the layers of `stacked`, each of which holds all networks."""
