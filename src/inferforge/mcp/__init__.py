"""The MCP server: a thin front on the operations that an agent may call."""
