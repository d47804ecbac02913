"""Tools that show what the interpreters did: `record`, `explain_nan` and `which`."""
