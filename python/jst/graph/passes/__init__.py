"""`ir.passes` passes that change a model in place."""
