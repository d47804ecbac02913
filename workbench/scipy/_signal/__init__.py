"""The rules for `scipy.signal`."""

from workbench.scipy._signal import convolution, filters

__all__ = ["convolution", "filters"]
