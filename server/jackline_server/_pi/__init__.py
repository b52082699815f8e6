"""The services that the stock `pi client` needs, as a view of the agent's own."""
