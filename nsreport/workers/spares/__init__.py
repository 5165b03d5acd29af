"""Copies of a worker, forked once it has imported the libraries and before it runs any of the user's code.

Another commit then needs no imports of its own, which take seconds, and still gets nothing from the head.
Only Linux can hand such a copy over to the command's process, which must wait for it.
"""
