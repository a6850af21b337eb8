"""The constraint program: its instructions, the gadgets that write it, and its checker."""
