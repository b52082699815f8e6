"""The server on this machine: its settings, files, log and process."""
