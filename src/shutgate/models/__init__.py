"""Calls to model providers: the one path that every front door takes, and batches."""
