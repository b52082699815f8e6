"""Marks for tests that need a program which a machine may lack."""

import shutil

import pytest

needs_git = pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
