"""List the devices that models can run on."""

import json

import click

from tensmith import hal


@click.command("devices", help=__doc__)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def command(as_json: bool) -> None:
    devices = [info for name in hal.driver_names() for info in hal.get_driver(name).list_devices()]
    if as_json:
        click.echo(json.dumps([info._asdict() for info in devices], indent=2))
    else:
        click.echo("\n\n".join(map(_describe, devices)))


def _describe(info: hal.DeviceInfo) -> str:
    rows = {
        "driver": f"{info.driver}, device {info.ordinal}",
        "platform": info.platform,
        "threads": info.threads,
        "memory": f"{info.memory_bytes / 2**30:.1f} GiB",
        "features": " ".join(info.features),
    }
    lines = [
        click.wrap_text(str(value), initial_indent=f"  {label:10}", subsequent_indent=" " * 12)
        for label, value in rows.items()
        if value
    ]
    return "\n".join([click.style(f"{info.kind}: {info.name}", bold=True), *lines])
