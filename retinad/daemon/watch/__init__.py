"""The watched folder. Events only wake a rescan, which is the truth; watched files are only ever read."""
