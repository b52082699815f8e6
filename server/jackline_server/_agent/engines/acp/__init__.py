"""Hosting an agent that speaks the Agent Client Protocol."""
