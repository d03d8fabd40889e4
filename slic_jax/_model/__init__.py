"""What discovery returns, and how it is described, exported and saved."""
