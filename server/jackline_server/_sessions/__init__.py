"""The open sessions, and the services that manage them."""
