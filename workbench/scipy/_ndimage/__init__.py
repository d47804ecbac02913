"""The rules for `scipy.ndimage`."""

from workbench.scipy._ndimage import filters, sampling

__all__ = ["filters", "sampling"]
