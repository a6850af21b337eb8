"""The jobs on the way to a proof: compiling, setup and proving, resumed or on a cluster."""
