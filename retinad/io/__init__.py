"""The wire format, file readers and the scan store."""
