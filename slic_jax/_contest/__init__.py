"""The search in which every law is refitted in full: for short records, hidden states and constraints."""
