"""The JavaScript client and the browser console, as static files."""
