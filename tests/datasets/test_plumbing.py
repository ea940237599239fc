from concurrent.futures import ThreadPoolExecutor

import pytest

from tracecap.config import text_encoding
from tracecap.files import locked

ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["0\t0°\r\n", "t (µs);I\n0;1\n", "0.5\r\n" * 9, 'a = "é"\n'])
def test_short_texts_are_decoded_exactly(text, encoding):
    content = text.encode(encoding)
    assert content.decode(text_encoding(content)) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_head_may_end_anywhere(encoding):
    text = "t,P\n" + "1,2 µW €\n" * 500
    content = text.encode(encoding)
    assert {content.decode(text_encoding(content[:end])) for end in range(4000, 4020)} == {text}


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk"])
def test_a_title_in_another_code_page_leaves_the_numbers_readable(encoding, read):
    (trace,) = read(("# " + "電力波形記録" * 6 + "\ntime_s,power_w\n0,5\n1,6\n").encode(encoding))
    assert trace.values().tolist() == [5, 6]


def test_a_lock_admits_one_at_a_time_and_leaves_no_file(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def add_one(_):
        with locked(tmp_path, "counting"):
            counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(200)))
    assert (counter.read_text(), list(tmp_path.iterdir())) == ("200", [counter])
