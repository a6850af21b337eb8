"""The scalar field of BN254, apart from all else so that a verifier need not load numpy."""

FIELD = 21888242871839275222246405745257275088548364400416034343698204186575808495617
