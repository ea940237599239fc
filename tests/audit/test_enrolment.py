import shutil

import pytest

from tracecap.audit.profile.stored import FORMAT, ProfileInfo, load_profile
from tracecap.datasets.store.trace_file import write_traces
from tracecap.errors import InputError


def enroll(case, *extra):
    profile = case.folder / "profile"
    return profile, case.cli.json("enroll", case.traces, "-o", profile, "--jobs", 1, *extra)


def some_enrolled(case, count):
    case.traces.mkdir()
    for path in sorted(case.site.enrolled.iterdir())[:count]:
        shutil.copy(path, case.traces)


@pytest.mark.parametrize(("planted", "with_model"), [(3, True), (1, False)])
def test_planted_training_is_set_aside_and_blinds_nothing(new_case, site, planted, with_model):
    case = new_case()
    some_enrolled(case, 12)
    for index in range(planted):
        trace = site.record((site.serving, 5), (site.training, 8), seed=f"planted-{index}")
        write_traces(case.traces / f"planted-{index}.h5", [trace])
    profile, summary = enroll(case, *["--model", site.model] * with_model)
    names = {each["name"] for each in summary["set_aside"]}
    assert {f"planted-{index}.h5" for index in range(planted)} <= names
    assert len(names) <= planted + 1

    audited = new_case().store(site.long_hidden).declare(60)
    result = audited.audit("inconclusive", "--profile", profile, model=False, profile=False)
    assert result["devices"][0]["flagged"]
    assert "enroll again without them" in result["reasons"][0]


def test_one_short_recording_gives_a_profile_that_makes_no_claim(new_case, site):
    profile, summary = enroll(new_case().store(site.honest))
    assert not summary["independent_runs"]
    audited = new_case().store(site.hidden).declare()
    result = audited.audit("inconclusive", "--profile", profile, model=False, profile=False)
    assert result["devices"][0]["episodes"][0]["false_alarm_chance"] == 1


def test_what_would_teach_the_wrong_thing_is_refused(new_case, site, cli):
    idle = [site.record(("idle", 8), seed=seed) for seed in range(3)]
    training = [site.record((site.training, 8), seed=seed) for seed in range(3)]
    for traces, message in (
        ([site.honest, site.hidden.with_meta(label="training")], "is labelled training"),
        ([site.honest, site.hidden.with_meta(rig="another")], "one rig"),
        ([site.honest.with_meta(run=str(run)) for run in range(3)], "repeat each other"),
        (idle, "idle GPU or a dead probe"),
        (training, "look like training"),
        ([site.record((site.serving, 6), seed=0)], "too little work"),
    ):
        case = new_case().store(*traces)
        assert message in cli.refuses(
            "enroll", case.traces, "--model", site.model, "-o", case.folder / "p"
        )
        assert not (case.folder / "p").exists()


def test_a_profile_and_a_model_must_read_traces_alike(case, site, cli):
    profile, _ = enroll(case.store(site.honest).declare(), "--window", 4)
    assert "enroll` again" in cli.refuses(*case.arguments("--profile", profile, profile=False))


def test_a_damaged_profile_is_refused(site, tmp_path):
    content = site.profile.read_bytes()
    (tmp_path / "flipped").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    info, arrays = FORMAT.read(site.profile, ProfileInfo)
    FORMAT.write(tmp_path / "short", info, {name: array[1:] for name, array in arrays.items()})
    for path in (tmp_path / "flipped", tmp_path / "short", site.model):
        with pytest.raises(InputError, match=r"damaged|not a tracecap profile"):
            load_profile(path)


def test_known_training_is_measured_and_a_control_that_is_missed_keeps_the_audit_unclear(
    new_case, site
):
    def controlled(workload):
        case = new_case().store(site.record((workload, 15), seed="control"))
        profile = case.folder / "profile"
        summary = case.cli.json(
            "enroll", site.enrolled, "--training", case.traces, "-o", profile, "--jobs", 1
        )
        return summary["sensitivity"], ("--profile", profile)

    honest, alone = new_case().store(site.honest).declare(), {"model": False, "profile": False}
    measured, profile = controlled(site.training)
    result = honest.audit("consistent", *profile, **alone)
    assert result["least_share_caught"] == measured["least_share"] <= 0.1
    measured, profile = controlled(site.serving)
    assert (measured["caught"], measured["least_share"]) == (0, None)
    assert "insensitive" in honest.audit("inconclusive", *profile, **alone)["reason_codes"]


def test_a_forecast_says_what_the_audit_then_finds_and_what_more_runs_buy(case, site, cli):
    terms = ("forecast", "--profile", site.profile, "--days", 60 / 86_400)
    assert not cli.json(*terms)["more_runs_help"]
    assert "--only-enrolled" in cli(*terms).stdout
    now, *more = (
        row["shortest_accused_s"] for row in cli.json(*terms, "--only-enrolled")["enrolment"]
    )
    assert now >= more[0] >= more[-1]
    assert now > more[-1]
    fleet = cli.json(*terms, "--only-enrolled", "--gpus", 1000)["enrolment"][0]
    assert (fleet["shortest_accused_s"] or 1e9) > now
    for lasted_s, verdict in ((now - 10, "inconclusive"), (now, "violation")):
        (case.traces / "0.h5").unlink(missing_ok=True)
        case.store(site.record((site.training, lasted_s), seed=0)).declare(60).audit(
            verdict, model=False
        )
