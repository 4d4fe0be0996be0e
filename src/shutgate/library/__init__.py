"""The Python front door: `Gate`, `Run` and the decorator."""
