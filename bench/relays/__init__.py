"""What the `mcp` suite runs: a server that answers at once, and the relays in front of it."""
