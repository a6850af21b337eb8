"""What quantizing did to a model: measured per output and per layer, and shown as a page."""
