"""The scan store. docs/store.md has its format."""
