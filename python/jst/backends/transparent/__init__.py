"""The transparent backend."""
