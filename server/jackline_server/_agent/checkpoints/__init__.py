"""The server's side of the program `jackline_checkpoints`, which does all the work on files."""
