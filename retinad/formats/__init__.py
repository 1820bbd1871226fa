"""Other people's files, read and written. docs/files.md lists the formats.

A reader lists the series of a file. Each is one scan, and is read a frame at a time.
"""
