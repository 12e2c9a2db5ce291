"""The commands: the only code that prints. Each imports what it needs only when it runs."""

import gc
import os
import signal
import sys
from importlib import import_module

import typer

from distnoise.cli.app import app
from distnoise.cli.text import printable
from distnoise.errors import DistnoiseError, InputError

for _commands in ("scan", "review", "apply", "rate", "demo", "sites"):
    import_module(f"{__name__}.{_commands}")


def main() -> None:
    # A batch system ends a job with SIGTERM, and a closed terminal with SIGHUP. Both should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    # Loading the numerical libraries makes many lasting objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    # The kernels bring their own vectors, and compile a fifth sooner if LLVM does not look for more.
    os.environ.setdefault("NUMBA_LOOP_VECTORIZE", "0")
    try:
        app(prog_name="distnoise")
    except (DistnoiseError, OSError) as error:
        typer.echo(f"distnoise: {printable(str(error))}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()
