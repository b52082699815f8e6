"""Durable sessions, journals and receipts."""
