"""What the commands print."""

import sys

import typer


def echo(text: str, err: bool = False) -> None:
    """A character that the stream's encoding lacks is escaped, as Python does on standard error."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    typer.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)
