"""What users pass: checked, named when it is wrong, and laid out for the fit."""
