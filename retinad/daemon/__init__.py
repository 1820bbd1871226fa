"""What runs beside the rig: sources, recorder, scheduler, metrics and the live page."""
