import pytest

from nsreport.config.text_file import read_text_file
from nsreport.errors import InputError


def read(tmp_path, data):
    (tmp_path / "a.txt").write_bytes(data)
    return read_text_file(tmp_path / "a.txt", limit_mb=1, error=InputError).text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_any_script_is_read_in_a_unicode_encoding(tmp_path, encoding):
    assert read(tmp_path, "привет\r\n你好\r😀\n".encode(encoding)) == "привет\n你好\n😀\n"


def test_bytes_of_no_known_encoding_are_refused(tmp_path):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(tmp_path, "ok\nこんにちは、世界".encode("shift_jis"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["", "café", "Müller", "£5\n", "été\n", "# ©\n", 'notes = "§3 ½.md"\n'])
def test_a_file_of_a_few_letters_is_read_too(tmp_path, encoding, text):
    assert read(tmp_path, text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-8", ""), ("utf-8-sig", ""), ("cp1252", "Windows-1252"), ("utf-16", "UTF-16")]
)
def test_a_file_that_is_not_utf8_gets_a_note(tmp_path, encoding, name):
    (tmp_path / "a.txt").write_text("café", encoding)
    notes = read_text_file(tmp_path / "a.txt", limit_mb=1, error=InputError).notes
    assert [f"`a.txt` is not UTF-8 and was read as {name}." in note for note in notes] == [True] * bool(name)


@pytest.mark.parametrize("data", [b"BM\0\0\0\0\0\0", b"one\0\ntwo\n\n"])
def test_a_file_with_nuls_is_not_text(tmp_path, data):
    with pytest.raises(InputError, match="not text: it holds NUL"):
        read(tmp_path, data)
