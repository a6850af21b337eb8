"""Changes to the real graph that keep its meaning and make the circuit cheaper."""
