import pytest

from nsreport.errors import InputError
from nsreport.text_file import read_text


def read(tmp_path, data):
    (tmp_path / "a.txt").write_bytes(data)
    return read_text(tmp_path / "a.txt", limit_mb=1, error=InputError)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_any_script_is_read_in_a_unicode_encoding(tmp_path, encoding):
    assert read(tmp_path, "привет\r\n你好\r😀\n".encode(encoding)) == "привет\n你好\n😀\n"


@pytest.mark.parametrize(
    "data",
    [b"ok\n" + "привет".encode("cp1251"), "ok\nこんにちは".encode("shift_jis"), "é\n".encode() + b"\xe9"],
)
def test_an_encoding_that_cannot_be_told_is_refused_with_its_line(tmp_path, data):
    with pytest.raises(InputError, match=r"Line 2 .* Save the file as UTF-8"):
        read(tmp_path, data)


def test_a_binary_file_is_not_text(tmp_path):
    with pytest.raises(InputError, match="not text"):
        read(tmp_path, b"BM\0\0\0\0\0\0")
