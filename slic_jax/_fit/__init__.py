"""The fitting loop, the rule of evidence and the gradient that every kind of equation shares."""
