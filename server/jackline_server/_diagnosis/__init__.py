"""Folds over a journal that explain a session. No I/O."""
