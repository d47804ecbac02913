"""Tells JupyterLab which Python runs the notebooks. Importing this takes the ``lab`` extra."""

from __future__ import annotations

from ipykernel.kernelspec import RESOURCES
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpec, KernelSpecManager


class ThisEnvironment(KernelSpecManager):
    """Jupyter's kernels, but ``python3`` is this Python even if another is installed by that name.

    Given ipykernel's resource folder, Jupyter reads no kernel.json, and uses `sys.executable`.
    """

    def find_kernel_specs(self) -> dict[str, str]:
        return super().find_kernel_specs() | {NATIVE_KERNEL_NAME: RESOURCES}

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        if kernel_name.lower() in (NATIVE_KERNEL_NAME, "python"):
            return self._get_kernel_spec_by_name(NATIVE_KERNEL_NAME, RESOURCES)
        return super().get_kernel_spec(kernel_name)
