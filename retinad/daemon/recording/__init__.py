"""Put each frame on disk, in its scan, before it is acknowledged."""
