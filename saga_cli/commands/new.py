from typing import Annotated

import typer

from saga_plan.scaffold import write_saga

app = typer.Typer()


@app.command()
def new(name: Annotated[str, typer.Argument(help="The name of the plan and its package.")]) -> None:
    """Write a working saga and its test into this folder."""
    print(*(f"Wrote {file}" for file in write_saga(name)), sep="\n")
    next_steps = {
        f"saga --app {name} flow": "show the plan",
        f"saga --app {name} verify": "check it in every order of events",
        f"pytest test_{name}.py": "run its tests, after `pip install pytest`",
        f"saga --app {name} up": "run it on a local Kafka and Postgres",
    }
    width = max(map(len, next_steps))
    print("\nNext:", *(f"  {run:{width}}  # {why}" for run, why in next_steps.items()), sep="\n")
