"""The protocols behind the papers' figures, and the sweep that runs them."""
