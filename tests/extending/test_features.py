import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import tracecap


def level(window):
    values = np.asarray(window)
    return {"mean": values.mean(), "sd": values.std()}


def log(watts, label=None, unit="W"):
    meta = tracecap.TraceMeta(origin="measured", rate_hz=10, unit=unit, label=label)
    return tracecap.Trace(watts, meta)


def test_a_window_is_in_its_unit_at_the_analysis_rate_and_hides_its_label(traces):
    seen = []
    spy = lambda window: seen.append(window) or level(window)  # noqa: E731
    table = tracecap.window_features(traces[0], feature_set=spy, window_s=1)
    assert table["sd"] == pytest.approx(table["window_rms"], rel=1e-3)
    assert np.array_equal(seen[-1], np.asarray(traces[0])[4000:])
    tracecap.window_features(traces[0], feature_set=spy, analysis_rate_hz=1000)
    meta = seen[-1].meta
    assert (meta.rate_hz, meta.label, meta.family, meta.phases) == (1000, None, None, ())

    kilowatts = log(0.3 + np.arange(600) % 2 / 10, unit="kW")
    assert tracecap.PowerFeatures(level).fit_transform([kilowatts]) == pytest.approx(
        np.array([[350, 50]])
    )


def test_an_edited_function_gives_its_new_values(small_corpus, write_module):
    for value in (1, 2):
        write_module("mine", f"SIZE = {value}\nf = lambda window: {{'size': SIZE}}")
        assert set(tracecap.window_features(small_corpus, feature_set="mine:f")["size"]) == {value}


def test_a_model_needs_its_function_again(traces, tmp_path):
    path = tmp_path / "m"
    with pytest.warns(tracecap.TracecapWarning, match="needs your code"):
        model = tracecap.train(
            traces, classifier=LogisticRegression, feature_set=level, output=path
        )
    with pytest.raises(tracecap.InputError, match=r"level.*name it again with `feature_set="):
        tracecap.load_model(path)
    with pytest.raises(tracecap.InputError, match="plain arrays"):
        tracecap.enroll(traces, model=model)
    again = tracecap.classify(traces[0], path, feature_set=level)
    assert again.probabilities == tracecap.classify(traces[0], model).probabilities
    with pytest.warns(tracecap.TracecapWarning, match="does not read as it did"):
        other = tracecap.load_model(path, feature_set=lambda window: {"mean": 0})
    with pytest.raises(tracecap.InputError, match="differing in sd"):
        tracecap.classify(traces[0], other)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda w: {"a": np.nan}, "<lambda> returned NaN as 'a' for 0 to 30 s of trace"),
        (lambda w: {"a": 1e300}, "expected one finite number"),
        (lambda w: {"a": w.values()}, "expected one finite number"),
        (lambda w: dict.fromkeys("abc"[: 1 + (w.values()[0] > 0)], 1), "2 features .* 1 before"),
        (lambda w: [1, 2], "returned a list"),
        (lambda w: {}, "no features"),
        (lambda w: {"label": 1}, "a column of every table"),
        (lambda w: 1 / 0, "raised ZeroDivisionError"),
        ("math:pi", "expected a function"),
    ],
)
def test_a_bad_function_is_named_with_the_cause(function, said):
    with pytest.raises(tracecap.InputError, match=said):
        tracecap.window_features(log(np.arange(600.0)), feature_set=function)


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_the_dataset_gives_every_window_through_workers(small_corpus, traces, method, workers):
    from torch.utils.data import DataLoader

    dataset = tracecap.WindowDataset(small_corpus, window_s=1)
    assert len(pickle.dumps(dataset)) < sum(len(each) * 2 for each in traces)
    expected = [
        np.asarray(traces[at].between(start_s, start_s + 1), np.float32)
        for at, start_s in zip(dataset.trace_index, dataset.start_s, strict=True)
    ]
    dataset[0]  # a file that is open before the workers start
    batches = list(DataLoader(dataset, 8, num_workers=workers, multiprocessing_context=method))
    values, labels = (np.concatenate(each) for each in zip(*batches, strict=True))
    assert np.array_equal(values, expected)
    names = [traces[at].meta.label for at in dataset.trace_index]
    assert [dataset.classes[each] for each in labels] == names


def test_the_dataset_reads_only_the_window_that_is_asked_for():
    class Counted:
        dtype, read = np.dtype("f4"), 0

        def __len__(self):
            return 10**9

        def __getitem__(self, part):
            self.read += len(range(len(self))[part])
            return np.zeros(len(range(len(self))[part]), self.dtype)

    samples = Counted()
    trace = tracecap.Trace(samples, tracecap.TraceMeta(origin="measured", rate_hz=1e4))
    dataset = tracecap.WindowDataset(trace, window_s=2, hop_s=1, analysis_rate_hz=999)
    values, label = dataset[-1]
    assert (len(dataset), values.shape, label) == (99_999, (1998,), -1)
    assert samples.read < 10**5
