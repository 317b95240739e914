"""Let `-#2` and `'-m module'` be arguments, though they look like options."""

import re

import click


class TakesSources(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # No real argument can hold a NUL, so one in front hides the dash from the parser without ambiguity.
        rest = super().parse_args(ctx, [f"\0{word}" if re.fullmatch(r"-#\d+|-m\s.*", word) else word for word in args])
        ctx.params.update({name: value.lstrip("\0") for name, value in ctx.params.items() if isinstance(value, str)})
        return rest
