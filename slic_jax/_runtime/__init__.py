"""How code runs: precision, compiled programs and control flow, traced or not."""
