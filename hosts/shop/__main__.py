from pathlib import Path
from tempfile import TemporaryDirectory

import click

from ...core.errors import InterlockError, needs_extra


@click.command()
@click.option("--port", default=8322, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder in which to keep the shop and its runs. [default: a temporary one]",
)
def main(port: int, data: Path | None) -> None:
    """Serve the example shop on this machine. Its model is a stand-in, so it needs no key."""
    try:
        with needs_extra("web", "The example shop"):
            from ..watching import watching
            from ..web.server import listen, serve_on
            from .app import shop_app

        with TemporaryDirectory() as temporary:
            app, listener = shop_app(data or Path(temporary)), listen("127.0.0.1", port)
            click.echo(f"The shop is at http://127.0.0.1:{listener.getsockname()[1]}/ and Ctrl+C stops it.")
            serve_on(listener, app, watching(app.state.agent))
    except (InterlockError, OSError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main(prog_name="python -m interlock.hosts.shop")
