"""The Jacobian and Hessian views: a matrix of derivatives as a heat map that can be questioned."""
