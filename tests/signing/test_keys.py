import stat

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tracecap.errors import InputError
from tracecap.signing.keys import generate_keys, key_id, load_private_key, load_public_key


def test_keygen_makes_a_pair_that_only_its_owner_can_sign_with(cli, tmp_path):
    made = cli.json("keygen", "-o", tmp_path / "keys" / "lab.v2")
    private, public = tmp_path / "keys" / "lab.v2.key", tmp_path / "keys" / "lab.v2.pub"
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert key_id(load_private_key(private).public_key()) == made["key_id"]
    assert key_id(load_public_key(public)) == made["key_id"]


@pytest.mark.parametrize("existing", ["a.key", "a.pub"])
def test_keygen_never_overwrites(cli, tmp_path, existing):
    (tmp_path / existing).write_text("precious")
    assert "never overwritten" in cli.refuses("keygen", "-o", tmp_path / "a.key")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_private_key_that_others_can_read_is_refused(tmp_path):
    private, _ = generate_keys(tmp_path / "a")
    private.chmod(0o640)
    with pytest.raises(InputError, match="chmod 600"):
        load_private_key(private)


def test_the_wrong_kind_of_key_is_named(tmp_path):
    private, public = generate_keys(tmp_path / "a")
    with pytest.raises(InputError, match="is a private key"):
        load_public_key(private)
    with pytest.raises(InputError, match="is not a private key"):
        load_private_key(public)
    other = ec.generate_private_key(ec.SECP256R1()).public_key()
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    for content in (other.public_bytes(*form), b"", b"\xff\x00junk"):
        public.write_bytes(content)
        with pytest.raises(InputError, match="not an Ed25519 public key"):
            load_public_key(public)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_public_key_survives_being_pasted_on_windows(tmp_path, encoding):
    _, public = generate_keys(tmp_path / "a")
    expected = key_id(load_public_key(public))
    public.write_bytes(public.read_text().replace("\n", " \r\n  ").encode(encoding))
    assert key_id(load_public_key(public)) == expected
