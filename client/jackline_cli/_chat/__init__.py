"""`jackline chat`: a conversation in the terminal, printed inline so that scrollback works."""
