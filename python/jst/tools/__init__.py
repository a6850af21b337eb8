"""Tools for float models, which lead to no proof: mixed precision, DLA surgery and Q/DQ tuning."""
