"""What the OCT processors share: a B-scan's scale, noise and motion, and the pilot estimate that they refine."""
