"""The built-in agent: it calls a model, and runs the tools that the model asks for."""
