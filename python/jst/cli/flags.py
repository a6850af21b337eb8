"""Flags that several commands take together, and get as one value."""

from collections.abc import Callable, Collection
from typing import Any

import typer


class Flags:
    """The parameters of a function: `only` some, or all `without` some."""

    def __init__(
        self,
        function: Callable[..., Any],
        only: Collection[str] = (),
        without: Collection[str] = (),
    ) -> None:
        app = typer.Typer(add_completion=False)
        app.command()(function)
        self._command: Any = typer.main.get_command(app)
        wanted = (each for each in self._command.params if each.name in only or not only)
        self.parameters = [each for each in wanted if each.name not in without]

    def __call__(self, values: Any) -> Any:
        """Take these flags out of a command's `values`, and give the function's result."""
        own = {each.name: values.pop(each.name) for each in self.parameters}
        return self._command.callback(**own)

    @property
    def option(self) -> Any:
        """Annotates a parameter that is never parsed: `Command` puts these flags in its place."""
        return typer.Option(default_factory=self, parser=str)  # type: ignore[arg-type]
