"""The relay's front on Streamable HTTP."""
