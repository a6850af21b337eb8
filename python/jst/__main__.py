"""`python -m jst`."""

from jst.cli import main

main()
