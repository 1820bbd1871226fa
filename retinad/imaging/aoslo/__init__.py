"""Register the video of a scanning ophthalmoscope row by row, and average it. `average` holds the outline."""
