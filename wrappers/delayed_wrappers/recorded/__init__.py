"""Credit for recorded episodes, with no agent."""
