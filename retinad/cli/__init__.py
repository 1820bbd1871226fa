"""The command line. Each command imports what it needs when it runs, so that --help stays quick."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from retinad.cli.cones import cones
from retinad.cli.demo import demo
from retinad.cli.doctor import doctor
from retinad.cli.export import export
from retinad.cli.keys import keys
from retinad.cli.ls import ls
from retinad.cli.quality import quality
from retinad.cli.reprocess import reprocess
from retinad.cli.restore import restore
from retinad.cli.rm import rm
from retinad.cli.run import run
from retinad.cli.send import send
from retinad.cli.train import train
from retinad.cli.verify import verify
from retinad.errors import RetinadError, UsageError, cause_of
from retinad.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (run, demo, send, restore, reprocess, cones, ls, rm, verify, export, quality, train, doctor, keys):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"retinad {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Record and restore OCT and adaptive-optics retinal images. Try `retinad demo`."""


def main() -> None:
    """Exit with 0 when done, 1 on a failure and 2 on wrong usage or config."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("retinad").setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # collecting all that the imports made would only delay the exit
    try:
        app(prog_name="retinad")
    except (RetinadError, OSError, MemoryError) as error:
        print(f"retinad: {cause_of(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
