"""Where the plain chain rule is not enough: masked elements, infinite values and kinks."""
