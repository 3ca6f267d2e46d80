"""Arguments that several commands take."""

from typing import Annotated

import typer

Participants = Annotated[
    list[str] | None,
    typer.Argument(help="Import paths of your own participants, beside the four services."),
]
