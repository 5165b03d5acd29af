import pytest

from nsreport.rendering.html.filters import markdown_to_html
from tests.rendering.markup import Parsed


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<div onclick=alert(1)>\n\nx\n\n</div>",
        "a <img src=x onerror=alert(1)> <!-- b",
        "[a](javascript:alert(1))",
        "[a](JaVa&#115;cript&colon;alert(1))",
        "[a](<java\tscript:alert(1)>)",
        "[a][r]\n\n[r]: data:text/html,x",
        "![a](javascript:alert(1))",
        "[a](//host.test/x)",
        "[a](file:///x)",
        '``` { #layers }\n"><b>\n```',
        "\x02wzxhzdk:0\x03",
    ],
)
def test_raw_html_and_unsafe_links_are_neutralised(text):
    tags = Parsed(markdown_to_html(text)).tags
    assert {tag for tag, _ in tags} <= {"p", "span", "pre", "code"}
    assert [attributes for _, attributes in tags if attributes] == []


def test_a_safe_link_cannot_gain_an_attribute():
    (_, (_, attributes), *_) = Parsed(markdown_to_html('[a](https://host.test/`" onclick="x`)')).tags
    assert set(attributes) == {"href", "rel"}


def test_ordinary_markdown_works_and_a_picture_becomes_a_link():
    parsed = Parsed(
        markdown_to_html("# T\n\n- **b** [l](https://a.test) ![p](https://b.test)\n\n|h|\n|-|\n|c|")
    )
    assert {"h3", "li", "strong", "table"} <= set(parsed.names)
    assert [found["href"] for tag, found in parsed.tags if tag == "a"] == ["https://a.test", "https://b.test"]


@pytest.mark.parametrize("text", ["[" * 50_000, "- " * 2000 + "x"], ids=["brackets", "nested"])
def test_text_that_would_swamp_the_parser_is_shown_as_it_is(text):
    assert Parsed(markdown_to_html(text)).text == text
