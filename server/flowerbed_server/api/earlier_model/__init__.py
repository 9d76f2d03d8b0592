"""`start_from`: a run that continues from the model of an earlier one."""
