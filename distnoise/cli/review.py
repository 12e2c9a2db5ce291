"""`distnoise review`."""

from contextlib import suppress
from typing import Annotated

import typer

from distnoise.cli import options as o
from distnoise.cli.app import app
from distnoise.cli.text import say


@app.command()
def review(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A scan's folder.")],
    port: Annotated[int, o.option("N", "The port on 127.0.0.1. 0 takes any free one.", min=0, max=65535)] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    out: Annotated[str | None, o.option("FILE", "The cleaned file. The default is NAME-clean beside DIR.")] = None,
    data: Annotated[list[str] | None, o.option("PATH", "Where the input is now, if it has moved. Repeats.")] = None,
    storage_options: o.StorageOptions = None,
) -> None:
    """Decide rows one at a time in a browser, and write the cleaned file."""
    import asyncio
    import threading
    import webbrowser

    from distnoise.cleaning.desk import open_desk
    from distnoise.review.page.server import serve

    def announce(address: str) -> None:
        say(f"Review at {address}", bold=True)
        say("Each decision is saved at once. Stop with Ctrl-C.")
        if not no_browser:
            # A browser that runs in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with open_desk(folder, out, data or [], o.storage(storage_options)) as desk, suppress(KeyboardInterrupt):
        asyncio.run(serve(desk, port, announce))
