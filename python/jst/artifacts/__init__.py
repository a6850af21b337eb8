"""What users store on the way to a proof: the circuit folder, keys, witnesses, salts and proofs.

The modules that verifying needs import nothing heavy, so that it starts quickly.
"""
