"""The host edge: check what users pass, name what is wrong, and settle the precision."""
