"""Updates, devices, the loop and checkpoints."""
