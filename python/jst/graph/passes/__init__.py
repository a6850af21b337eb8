"""Small `ir.passes` passes that change a model in place, one job to a file."""
