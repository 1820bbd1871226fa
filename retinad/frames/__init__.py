"""What a frame is: its axes, geometry, labels and limits."""
