"""Services, their state, and the rules by which calls reach them. Knows nothing of agents."""
