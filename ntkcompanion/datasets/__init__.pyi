from .images import load_images
from .synthetic import cube, gaussian, sphere
from .tables import Table, input_coder, read_table
from .targets import find_target

__all__ = ["Table", "cube", "find_target", "gaussian", "input_coder", "load_images", "read_table", "sphere"]
