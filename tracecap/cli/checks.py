"""Keys, and the checks against a dishonest operator."""

from pathlib import Path

import click

from tracecap.cli.common import echo_json, json_option


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="auditor",
    show_default=True,
    metavar="NAME",
    help="Write NAME.key and NAME.pub.",
)
@json_option
def keygen(output: Path, as_json: bool) -> None:
    """Make an Ed25519 key pair for signing recordings and audits."""
    from tracecap.signing.keys import generate_keys, key_id, load_public_key

    private, public = generate_keys(output)
    identity = key_id(load_public_key(public))
    if as_json:
        echo_json({"private_key": private, "public_key": public, "key_id": identity})
        return
    click.echo(f"private key  {private}  (keep it to yourself)")
    click.echo(f"public key   {public}  (give it to whoever verifies)")
    click.echo(f"key id       {identity}")


COMMANDS = [keygen]
