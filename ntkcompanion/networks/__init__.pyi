from .circle import train_on_circle
from .implicit._model import ImplicitNetwork, Linearization
from .implicit.fixed_point import FixedPointSolver
from .implicit.training import compute_max_step_size, run_gradient_descent, run_gradient_flow
from .mlp.ensemble import Ensemble, draw_glorot_weights
from .mlp.rmsprop import RMSprop
from .shallow import ShallowNetwork, train_hidden_layer

__all__ = [
    "Ensemble",
    "FixedPointSolver",
    "ImplicitNetwork",
    "Linearization",
    "RMSprop",
    "ShallowNetwork",
    "compute_max_step_size",
    "draw_glorot_weights",
    "run_gradient_descent",
    "run_gradient_flow",
    "train_hidden_layer",
    "train_on_circle",
]
