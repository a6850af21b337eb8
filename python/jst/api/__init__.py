"""The typed functions under the commands. `jst` itself exports the public ones."""
