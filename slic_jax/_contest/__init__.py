"""The search that refits every law in full: for short records, hidden states and constraints."""
