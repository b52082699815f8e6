"""Between Jackline's entries and events and the two chat protocols. No I/O."""
