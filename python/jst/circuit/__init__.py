"""The constraint program: its statements, the gadgets that write it, and its checker."""
