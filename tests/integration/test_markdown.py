"""Users' text stays text, as judged by an independent Markdown parser."""

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from prefect_ensemble.integration.reports.markdown import code_block, escape, table
from tests.integration.models import AWKWARD

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = st.text("ab1 \n\\`*_[]()<>#+-!|~&;.:/@=", max_size=30)


def displayed(markdown):
    parts = [part for token in PARSER.parse(markdown) for part in token.children or []]
    assert {part.type for part in parts} <= {"text"}
    return "".join(part.content for part in parts).replace("\N{WORD JOINER}", "")


@given(TEXTS)
@example(AWKWARD)
@example("11. a")
def test_text_is_displayed_as_it_is(text):
    line = " ".join(text.split())
    assert displayed(escape(text)) == line
    assert displayed(table(["A", "B"], [[text, "end"]])) == f"AB{line}end"


@given(TEXTS)
@example("```\n# heading")
def test_a_code_block_cannot_be_closed_from_inside(text):
    (token,) = PARSER.parse(code_block(text))
    assert token.content == text.rstrip() + "\n"
