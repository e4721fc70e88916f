"""Serve a language model through OpenAI's API."""

import os
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import click

from tensmith.cli.common.language import Loading, takes_loading
from tensmith.llm.server import Access, listen, server_for
from tensmith.tools.model_folders import is_hub_name

_KEY_VARIABLE = "TENSMITH_API_KEY"


@click.command("serve")
@takes_loading
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes a free one.")
@click.option("--api-key", help=f"A key that clients must send.  [default: ${_KEY_VARIABLE}]")
@click.option("--name", help="What clients call the model.  [default: from MODEL]")
@click.option("--queue", type=click.IntRange(0), default=64, help="How many answers may wait.")
@click.option(
    "--max-request-bytes", type=click.IntRange(1), default=2**20, help="The largest body to read."
)
def command(
    loading: Loading,
    host: str,
    port: int,
    api_key: str | None,
    name: str | None,
    queue: int,
    max_request_bytes: int,
) -> None:
    """Serve MODEL at /v1/chat/completions, /v1/completions and /v1/models.

    MODEL is a name on the Hugging Face Hub, a folder or a .tsm file.
    """
    key = os.environ.get(_KEY_VARIABLE) if api_key is None else api_key
    if key is not None and not (key := key.strip()):  # A script has lost its secret.
        raise click.UsageError(f"the key of --api-key or {_KEY_VARIABLE} is empty")
    name = name or _name_of(loading.model)
    with listen(host, port) as listener, loading.load() as model, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        if key is None and not ip_address(address).is_loopback:
            click.echo("warning: there is no key, so anyone on the network can use this", err=True)
        place = f"[{address}]" if ":" in address else address
        click.echo(f"serving {name} at http://{place}:{port}/v1", err=True)
        server_for(model, name, Access(host, key, max_request_bytes), queue).run([listener])


def _name_of(model: str) -> str:
    return model if is_hub_name(model) else Path(os.path.abspath(model)).name.removesuffix(".tsm")
