"""The operators' web console: pages rendered on the server, over the same code as the commands."""
