"""The Jacobian and Hessian views with ``sparse=True``."""
