"""Tools of MCP servers. Only `connection` imports the SDK, which is an extra."""
