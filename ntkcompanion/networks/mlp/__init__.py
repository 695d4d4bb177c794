"""The multilayer ReLU networks of Hu et al.'s experiments, trained by RMSprop.

`ensemble` holds the networks and `rmsprop` trains them. On a GPU, both use the layers in `_gpu`, which
compute all networks at once. On a CPU, they use the compiled loops in `_cpu`.
"""
