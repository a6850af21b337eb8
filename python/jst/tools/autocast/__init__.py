"""Mixed precision: sanitise, calibrate, decide which nodes stay FP32, convert and measure."""
