"""The part that runs inside the user's process.

It is loaded by path into an environment where torchwhy may not be installed, so it uses Python 3.8 syntax, the
standard library and relative imports only, and touches a framework only after the host has imported it.
"""
