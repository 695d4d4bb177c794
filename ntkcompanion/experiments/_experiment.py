"""The base class of the experiments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import pandas as pd

from .._utils.devices import Device
from ..sweep._run import Replications, get_replication_indices


@dataclass(frozen=True, kw_only=True)
class Experiment(ABC):
    """Base class of the experiments: a frozen dataclass of every parameter that determines the results.

    A subclass adds keyword-only fields and implements `run`. The defaults reproduce the paper's setting.
    The field names are the keys of `Record.parameters`.

    Parameters
    ----------
    replications : int or sequence of int, default=100
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.

    Examples
    --------
    >>> import pandas as pd
    >>> from ntkcompanion.experiments import Experiment
    >>> class Squares(Experiment):
    ...     def run(self, device="cpu"):
    ...         return pd.DataFrame({"square": [index**2 for index in range(self.replications)]})
    >>> experiment = Squares(replications=3)
    >>> experiment.get_parameters()
    {'replications': 3, 'seed': 0}
    >>> experiment.run().square.tolist()
    [0, 1, 4]
    """

    replications: Replications = 100
    seed: int = 0

    @abstractmethod
    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Run the experiment on `device`.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            The results in long format, with a row for each replication of each setting.
        """

    def get_parameters(self) -> dict[str, Any]:
        """Return the fields in the format of `Record.parameters`.

        Returns
        -------
        dict
            The value of each field, with tuples converted to lists.
        """
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()
        }

    def matches_parameters(self, parameters: Mapping[str, Any]) -> bool:
        """Return whether this experiment repeats the one that `parameters` specifies.

        Parameters
        ----------
        parameters : mapping
            Field values, such as `Record.parameters`. A missing field has its default.

        Returns
        -------
        bool
            True if this experiment has at least as many replications, and all other fields except `seed`
            are equal.
        """
        other = type(self)(**parameters)
        if len(get_replication_indices(self.replications)) < len(get_replication_indices(other.replications)):
            return False
        aligned = replace(self, seed=other.seed, replications=other.replications)
        return aligned.get_parameters() == other.get_parameters()

    def _clear_fields(self, *names: str) -> Self:
        """Return a copy with the swept fields `names` emptied, to exclude them from a task's cache key."""
        empty_fields: dict[str, Any] = dict.fromkeys(names, ())
        return replace(self, **empty_fields)
