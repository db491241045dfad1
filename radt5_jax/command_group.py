"""The Typer command group of `radt5` and `radt5-prep`."""

from typing import Any

from typer.core import TyperGroup, TyperOption


class CommandGroup(TyperGroup):
    """A command group whose help shows no type for boolean flags.

    Typer shows `<bool>` next to each flag, including `--help`, as if the flag took a value.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Clears the metavar of every flag of the group and its commands, and then parses `args`."""
        for command in (self, *self.commands.values()):
            for parameter in command.get_params(ctx):
                if isinstance(parameter, TyperOption) and parameter.is_bool_flag:
                    parameter.metavar = ""
        return super().parse_args(ctx, args)
