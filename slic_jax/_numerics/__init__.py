"""Array kernels. They know nothing of names, files or messages, and all run under `jit`."""
