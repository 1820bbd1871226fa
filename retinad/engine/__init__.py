"""Run steps over a scan, the same way in memory, over a store and on a cluster."""
