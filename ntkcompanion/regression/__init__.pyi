from ._spectrum import Spectrum

__all__ = ["Spectrum"]
