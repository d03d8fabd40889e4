"""The size of the noise, and whether a residual is more than that."""
