import resource
import signal
import subprocess
import sys

import pytest

from tracecap.errors import InputError
from tracecap.signing import chain as chain_module
from tracecap.signing.chain import CHAIN_NAME, ChainWriter, verify_chain
from tracecap.signing.digests import EvidenceError
from tracecap.signing.keys import PrivateKey, generate_keys, load_private_key


def record(chain, folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"samples of {name}")
        chain.append(folder / name)


def names(files):
    return [file.name for file in files]


@pytest.fixture
def folder(tmp_path, key):
    folder = tmp_path / "corpus"
    with ChainWriter(folder, key) as chain:
        record(chain, folder, "b.h5", "a.h5", "day/c.h5")
    return folder


def test_a_chain_keeps_its_order_across_sessions(folder, key, public):
    first_head = verify_chain(folder, public).head
    with ChainWriter(folder, key) as chain:
        assert not chain.interrupted
        chain.note("gap", reason="overrun")
        record(chain, folder, "d.h5")
    report = verify_chain(folder, public, first_head)
    assert names(report.recordings) == ["b.h5", "a.h5", "day/c.h5", "d.h5"]
    assert [(note.event, note.details) for note in report.notes] == [("gap", {"reason": "overrun"})]
    assert (report.closed, report.head, report.unsigned) == (True, chain.head, ())


def swap(first, second):
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)


def link_elsewhere(folder):
    (folder / "day").rename(folder.parent / "elsewhere")
    (folder / "day").symlink_to(folder.parent / "elsewhere")


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda folder: (folder / "a.h5").unlink(), "missing"),
        (lambda folder: (folder / CHAIN_NAME).unlink(), "missing"),
        (lambda folder: (folder / CHAIN_NAME).write_text(""), "no entries"),
        (lambda folder: (folder / "a.h5").write_text("samples"), "changed"),
        (lambda folder: swap(folder / "a.h5", folder / "b.h5"), "changed"),
        (lambda folder: (folder / "e.h5").write_text("planted"), "added"),
        (link_elsewhere, "is a link"),
    ],
)
def test_tampering_with_files_is_found(folder, public, tamper, message):
    tamper(folder)
    with pytest.raises(EvidenceError, match=message):
        verify_chain(folder, public)


@pytest.mark.parametrize("order", [(0, 1, 3, 4), (0, 2, 1, 3, 4), (1, 2, 3, 4), (0, 1, 1, 2, 3, 4)])
def test_dropped_moved_or_repeated_entries_are_found(folder, public, order):
    lines = (folder / CHAIN_NAME).read_bytes().splitlines(keepends=True)
    (folder / CHAIN_NAME).write_bytes(b"".join(lines[index] for index in order))
    with pytest.raises(EvidenceError, match="does not follow"):
        verify_chain(folder, public)


def test_a_changed_byte_anywhere_is_found(folder, public):
    content = (folder / CHAIN_NAME).read_bytes()
    for at in range(0, len(content) - 1, 5):
        (folder / CHAIN_NAME).write_bytes(
            content[:at] + bytes([content[at] ^ 3]) + content[at + 1 :]
        )
        with pytest.raises(EvidenceError):
            verify_chain(folder, public)


def test_a_chain_cut_short_is_open_and_fails_against_its_head(folder, public):
    head = verify_chain(folder, public).head
    lines = (folder / CHAIN_NAME).read_bytes().splitlines(keepends=True)
    (folder / CHAIN_NAME).write_bytes(b"".join(lines[:3]))
    report = verify_chain(folder, public)
    assert (report.closed, report.unsigned) == (False, ("day/c.h5",))
    with pytest.raises(EvidenceError, match="cut short"):
        verify_chain(folder, public, head)


def test_another_key_can_neither_verify_nor_extend(folder):
    other = PrivateKey.generate()
    before = (folder / CHAIN_NAME).read_bytes()
    with pytest.raises(EvidenceError, match="not signed by"):
        verify_chain(folder, other.public_key())
    with pytest.raises(EvidenceError, match="use its own key"):
        ChainWriter(folder, other)
    assert (folder / CHAIN_NAME).read_bytes() == before


def test_pruning_is_on_record_and_is_finished_after_a_crash(folder, key, public):
    with ChainWriter(folder, key) as chain:
        chain.prune([folder / "b.h5"], "disk budget")
        assert not (folder / "b.h5").exists()
        at_crash = (folder / CHAIN_NAME).read_bytes()
    (folder / CHAIN_NAME).write_bytes(at_crash)
    (folder / "b.h5").write_text("samples of b.h5")
    ChainWriter(folder, key).close()
    report = verify_chain(folder, public)
    assert (names(report.pruned), names(report.recordings)) == (["b.h5"], ["a.h5", "day/c.h5"])
    assert not (folder / "b.h5").exists()


def test_a_torn_entry_is_dropped_and_its_file_is_not_vouched_for(folder, key, public):
    lines = (folder / CHAIN_NAME).read_bytes().splitlines(keepends=True)
    (folder / CHAIN_NAME).write_bytes(b"".join(lines[:3]) + lines[3][:100])
    with ChainWriter(folder, key) as chain:
        assert chain.interrupted
    report = verify_chain(folder, public)
    assert (names(report.recordings), report.unsigned) == (["b.h5", "a.h5"], ("day/c.h5",))
    assert [note.event for note in report.notes] == ["interrupted"]


WRITER = """
import itertools, sys
from pathlib import Path
from tracecap.signing.chain import ChainWriter
from tracecap.signing.keys import load_private_key
folder = Path(sys.argv[1])
chain = ChainWriter(folder, load_private_key(Path(sys.argv[2])))
for number in itertools.count():
    (folder / f"{number}.h5").write_text(str(number))
    chain.append(folder / f"{number}.h5")
    if number >= 3:
        chain.prune([folder / f"{number - 3}.h5"], "disk budget")
    if number == 10:
        print("running", flush=True)
"""


def test_a_running_writer_holds_the_chain_and_a_killed_one_leaves_it_sound(tmp_path):
    key_path, _ = generate_keys(tmp_path / "sensor")
    key, folder = load_private_key(key_path), tmp_path / "corpus"
    command = [sys.executable, "-c", WRITER, folder, key_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline() == b"running\n"
            with pytest.raises(InputError, match="another process"):
                ChainWriter(folder, key)
        finally:
            writer.kill()
    assert not verify_chain(folder, key.public_key()).closed
    ChainWriter(folder, key).close()
    report = verify_chain(folder, key.public_key())
    signed = names(report.pruned + report.recordings)
    assert signed == [f"{number}.h5" for number in range(max(len(signed), 11))]
    assert len(report.unsigned) <= 1


def test_a_write_that_runs_out_of_room_does_not_break_the_chain(folder, key, public):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with ChainWriter(folder, key) as chain:
        room = (folder / CHAIN_NAME).stat().st_size + 50
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                chain.note("lost")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        chain.note("kept")
    assert [note.event for note in verify_chain(folder, public).notes] == ["kept"]


def test_only_new_files_inside_the_folder_are_signed(folder, key):
    (folder.parent / "outside.h5").write_text("x")
    with ChainWriter(folder, key) as chain:
        with pytest.raises(InputError, match="is outside"):
            chain.append(folder / ".." / "outside.h5")
        with pytest.raises(InputError, match="already in the chain"):
            chain.append(folder / "a.h5")
        with pytest.raises(InputError, match="not in the chain"):
            chain.prune([folder / CHAIN_NAME], "no reason")


def test_a_newer_format_is_refused_as_such(tmp_path, key, public, monkeypatch):
    monkeypatch.setattr(chain_module, "FORMAT_VERSION", 2)
    ChainWriter(tmp_path, key).close()
    with pytest.raises(InputError, match="upgrade tracecap"):
        verify_chain(tmp_path, public)
