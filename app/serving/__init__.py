"""Processes that do the API's heavy work, so that it holds up no other request.

Threads would not do: parsing holds the interpreter's lock, and a thread cannot be stopped.
"""
