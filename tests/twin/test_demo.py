import json
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

WITHOUT_TORCH = """
import sys
from tracecap.cli import main
main(sys.argv[1:], standalone_mode=False)
assert not {"torch", "transformers", "librosa"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    command = [sys.executable, "-c", WITHOUT_TORCH, "demo", "--jobs", "1", "--json", "-o", folder]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder, json.loads(done.stdout)


def test_the_demo_classifies_unseen_families_and_catches_hidden_training(demo):
    _, result = demo
    evaluation = result["evaluation"]
    assert (evaluation["origin"], evaluation["hold_out"]) == ("simulated", "family")
    assert evaluation["macro_f1"] > 0.9
    assert "mistral7b" not in evaluation["groups"]
    assert result["audits"] == {"honest": "consistent", "hidden": "violation"}


def test_its_files_work_with_the_commands_that_the_report_suggests(cli, demo):
    folder, result = demo
    new = [folder / "new" / f"mistral7b_{mode}.h5" for mode in ("training_full", "serve")]
    answers = cli.json("classify", *new, "--model", result["model"])["traces"]
    assert [answer["label"] for answer in answers] == ["training", "inference"]
    cli("verify", folder / "audit", "--key", folder / "auditor.pub")


def test_the_report_opens_and_says_on_its_first_screen_that_it_is_simulated(demo):
    folder, result = demo
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.goto((folder / "report.html").as_uri())
        assert page.get_by_text("Every trace on this page is simulated").bounding_box()["y"] < 400
        assert f"{result['evaluation']['accuracy']:.1%}" in page.inner_text(".tiles")
        widths = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)")
        links = page.eval_on_selector_all("a", "all => all.map(each => each.getAttribute('href'))")
    assert len(widths) == 6
    assert min(widths) > 300
    assert [link for link in links if not (folder / link).is_file()] == []
