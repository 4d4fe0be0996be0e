"""The MCP relay: one upstream server, message by message, with every call put to the gate."""
