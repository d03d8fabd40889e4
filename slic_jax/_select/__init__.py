"""From rows to a sparse law: least squares, criteria, searches and unknown constants."""
