"""The gate: the one place that decides, in one transaction per call."""
