"""Several nodes on one PostgreSQL database. Imported only with the setting `database`."""
