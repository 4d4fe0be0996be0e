"""The audit log: what a record holds, and how records are found and proved whole."""
