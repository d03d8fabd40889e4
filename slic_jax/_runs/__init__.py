"""Measured runs, as ODEs, maps and functions all take them: read, packed and mended."""
