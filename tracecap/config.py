"""TOML files that users write, and the rigs that ship with the package."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any, TypeVar

from charset_normalizer import from_bytes
from pydantic import BaseModel, ValidationError

from tracecap.errors import InputError, unknown_name
from tracecap.files import note_input
from tracecap.records import explain, field_names

Schema = TypeVar("Schema", bound=BaseModel)

MAX_TOML_BYTES = 16 << 20

# What users' tools write besides cp1252, the likeliest first, and the codec that reads each.
_MARKED = {"utf_16": "utf-16", "utf_8": "utf-8-sig"}
_CODECS = _MARKED | {"utf_16_le": "utf-16-le", "utf_16_be": "utf-16-be"}
# Tables of numbers are a poor language, so only a start full of zero bytes counts as a mess.
_LENIENT: dict[str, Any] = {"threshold": 2.0, "steps": 1, "chunk_size": 64}


def text_encoding(head: bytes) -> str:
    """The codec for a text file, judged from its first bytes, which may end within a character."""
    whole = re.sub(rb"[\xc2-\xf4][\x80-\xbf]{0,2}\Z", b"", head)
    matches = from_bytes(whole + b" " * (len(whole) % 2), cp_isolation=list(_CODECS), **_LENIENT)
    # Almost any bytes pass for Chinese in unmarked UTF-16.
    fitting = {m.encoding for m in matches if m.encoding in _MARKED or str(m)[:1].isascii()}
    return next((codec for name, codec in _CODECS.items() if name in fitting), "cp1252")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, whatever encoding and line endings it was saved with."""
    note_input(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TOML_BYTES + 1)
        if len(content) > MAX_TOML_BYTES:
            raise InputError(f"{path}: is over {MAX_TOML_BYTES >> 20} MB; expected a TOML file")
        # Word processors leave no-break spaces, and macOS decomposes accents; neither shows.
        text = unicodedata.normalize("NFC", content.decode(text_encoding(content)))
        text = text.replace("\xa0", " ")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error


def load_toml(path: Path, schema: type[Schema]) -> Schema:
    """Read a TOML file into `schema`. Its keys may be in any letter case."""
    return validate(_match_key_case(read_toml(path), field_names(schema)), schema, str(path))


def validate(data: object, schema: type[Schema], source: str) -> Schema:
    """Check parsed data against `schema`, naming each bad key and the nearest good one."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{source}: {explain(error, schema)}") from error


def _match_key_case(data: Any, names: set[str]) -> Any:
    if isinstance(data, list):
        return [_match_key_case(item, names) for item in data]
    if not isinstance(data, dict):
        return data
    matched = {}
    for key, value in data.items():
        folded = key.lower()
        known = folded in names and folded not in data and folded not in matched
        matched[folded if known else key] = _match_key_case(value, names)
    return matched


def setups_folder() -> Path:
    """The shipped rig files: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    installed = package / "hardware_setups"
    return installed if installed.is_dir() else package.parent / "hardware_setups"


def find_toml(name_or_path: str | Path, folder: Path, kind: str) -> Path:
    """The file that a user named by its path, or by its stem in a folder that we ship."""
    path = Path(name_or_path)
    if path.is_file():
        return path
    if path.suffix == ".toml" or len(path.parts) > 1:
        raise InputError(f"{path}: no such {kind} file")
    shipped = {file.stem: file for file in folder.glob("*.toml")}
    if path.name.lower() not in shipped:
        raise unknown_name(kind, path.name, shipped)
    return shipped[path.name.lower()]


def find_setup(name_or_path: str | Path) -> Path:
    return find_toml(name_or_path, setups_folder(), "rig")
