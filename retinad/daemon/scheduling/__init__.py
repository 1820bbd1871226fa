"""Run each route in a process of its own, behind the recording."""
