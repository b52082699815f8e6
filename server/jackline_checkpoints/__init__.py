"""The program that takes checkpoints of a workspace, compares them and restores files. All of it is private.

The server runs it in processes of its own, because a thread that makes a system call for each of many files waits for
the interpreter after each one. It imports none of the server, to start fast. Everything here blocks.
The server's file tools use `alignment` too.

A path is text, relative to the workspace, with no slash at either end.
"""
