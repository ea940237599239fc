import pytest

from tracecap.audit.declaration import load_declaration
from tracecap.errors import InputError

HEAD = 'operator = "Åse"\ndevices = ["gpu-0", "gpu-1"]\n'


def span(start="00:00:00Z", end="01:00:00Z", more='permitted = ["inference"]'):
    return f"[[span]]\nstart = 2026-03-01T{start}\nend = 2026-03-01T{end}\n{more}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + span() + span("00:59:00Z", "02:00:00Z"), "overlap"),
        (HEAD + span() + span("01:30:00+01:00", "03:00:00Z"), "overlap"),
        (HEAD + span("02:00:00Z"), "not after its start"),
        (HEAD + span("01:00:00Z"), "not after its start"),
        (HEAD + span("00:00:00"), "no time zone"),
        (HEAD + span().replace("2026-03-01T00:00:00Z", "2026-03-01"), "no time zone"),
        (HEAD + span().replace("2026-03-01T00:00:00Z", "0001-01-01T00:00:00+01:00"), "range"),
        (HEAD + span(more='permitted = []\ndevices = ["gpu-2"]'), "unknown device 'gpu-2'"),
        (HEAD + span(more='permitted = ["inferrence"]'), "did you mean 'inference'"),
        (HEAD + span(more='permitted = ["idle"]'), "allow_idle"),
        (HEAD + "least_coverage = 0\n" + span(), "least_coverage"),
        (HEAD + "longest_gap_s = inf\n" + span(), "longest_gap_s"),
        (HEAD + "longest_gap = 5\n" + span(), "did you mean 'longest_gap_s'"),
        (HEAD + "format_version = 2\nnew_key = 1\n" + span(), "upgrade tracecap"),
        (HEAD + 'profile = "absent"\n' + span(), "--profile"),
        (HEAD.replace("gpu-1", "gpu-0") + span(), "2 times"),
        (HEAD, "missing key 'span'"),
        ("[[span", "not valid TOML"),
    ],
)
def test_a_bad_declaration_is_refused_before_any_trace_is_read(cli, tmp_path, text, message):
    (tmp_path / "d.toml").write_text(text, encoding="utf-8")
    assert message in cli.refuses("audit", tmp_path / "d.toml", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_it_reads_however_it_was_saved(tmp_path, encoding):
    text = (
        HEAD
        + span(more='Permitted = "Non-AI"')
        + span("01:00:00Z", "02:00:00Z", 'permitted = ["non_ai"]')
    )
    (tmp_path / "d.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    declaration = load_declaration(tmp_path / "d.toml")
    assert declaration.operator == "Åse"
    (period,) = declaration.periods["gpu-1"]
    assert (period.end_s - period.start_s, period.permitted) == (7200, ("non_ai",))


def test_devices_may_be_numbers_and_have_spans_of_their_own(tmp_path):
    spans = [span(more=f"permitted = []\ndevices = [{index}]") for index in (0, 1)]
    (tmp_path / "d.toml").write_text('operator = "x"\ndevices = [0, 1, 2]\n' + "".join(spans))
    declaration = load_declaration(tmp_path / "d.toml")
    assert list(declaration.periods) == ["0", "1"]
    with pytest.raises(InputError, match="names no device"):
        declaration.device_of(None, "trace")


def test_the_template_is_valid_whatever_the_operator_is_called(cli, tmp_path):
    name = 'A "quoted"\nname \\ \x7f 😀'
    cli("declare", "--operator", name, "-o", tmp_path / "d.toml")
    assert load_declaration(tmp_path / "d.toml").operator == name
    assert "exists" in cli.refuses("declare", "-o", tmp_path / "d.toml")


def test_the_template_takes_its_devices_and_times_from_traces(case, site, cli):
    cli("declare", case.store(site.honest).traces, "-o", case.declaration)
    assert case.audit("consistent")["devices"][0]["coverage"]["declared_s"] == 30
