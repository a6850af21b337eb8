"""What users store on the way to a proof: the circuit folder, keys, witnesses, salts and proofs.

The modules that verifying needs use only the standard library, so that it starts quickly.
"""
