"""The Jacobian and Hessian views: a matrix of derivatives as an interactive heat map."""
