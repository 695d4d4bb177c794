"""The hyperparameters of RMSprop's update of a parameter θ with gradient g, on a CPU or a GPU.

g ← g + weight_decay · θ,    v ← ρ v + (1 − ρ) g²,    θ ← θ − learning_rate · g / (√v + ε)
"""

# The learning rate, ρ, ε and the weight decay.
UpdateRule = tuple[float, float, float, float]


def disable_weight_decay(rule: UpdateRule) -> UpdateRule:
    """Return `rule` with zero weight decay, for the biases, which are not penalized."""
    learning_rate, rho, epsilon, _ = rule
    return learning_rate, rho, epsilon, 0.0
