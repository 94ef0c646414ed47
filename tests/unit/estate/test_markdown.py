"""A plan as a comment on a pull request, read by a Markdown parser."""

import re

import pytest
from markdown_it import MarkdownIt

from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.estate.output import markdown

from .test_output import change, mixed_plan, report_of

GITHUB_LIMIT = 65_536
CUT = "This is cut to fit a comment."


def parse(text):
    """Return the text of the code blocks, and that of everything else."""
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    code = "".join(token.content for token in tokens if token.type == "fence")
    return code, [token.content.strip() for token in tokens if token.content and token.type != "fence"]


def test_the_summary_and_destruction_come_first_and_the_rest_is_folded():
    report = mixed_plan()
    text = markdown.render(report)
    open_code, open_prose = parse(text.partition("<details>")[0])
    assert open_prose[0] == "Estate plan: Changes found, but the plan is incomplete"
    assert [line.partition(" (")[0] for line in open_prose[2:]] == ["Destructive changes", "Not planned"]
    assert open_code.startswith(f"  {report.summary}\n")
    assert re.search(r"^- +cluster old will be deleted$", open_code, re.M)
    assert "/accounts/eve" not in open_code
    assert "/accounts/eve will be created" in parse(text)[0]
    assert (text.count("<details>"), CUT in text) == (text.count("</details>"), False)


@pytest.mark.parametrize(
    "text",
    [
        "@admins #12 !7 <img src=x> [a](https://example.com) </details>",
        "```\n# title\n````\n~~~",
        "a\n/merge\r/close\u2028/approve\n>>>",
    ],
)
def test_text_from_users_stays_in_code_blocks_and_starts_no_line(text):
    def render(word):
        attributes = {word: (word, f"{word}\n{word}")}
        results = {
            f"nodegrid:{word}": [change("delete", f"nodegrid:{word}:{word}:{word}", attributes)],
            "deployd:web": Result(approvals={word: word}, warnings=[word]),
            "rancher:infra": Result.failure(word),
        }
        return markdown.render(report_of(results)._replace(summary=word))

    text = text.replace(":", "")  # it separates the parts of an address
    comment = render(text)
    code, prose = parse(comment)
    assert prose == parse(render("plain"))[1]
    assert text.splitlines()[0] in code
    assert not [line for line in comment.splitlines() if line.startswith(("/", ">"))]


@pytest.mark.parametrize("action", ["delete", "create"])
def test_a_large_plan_is_cut_and_says_so(action):
    changes = [change(action, f"nodegrid:con:item:/ü/{'界' * 20}{number}") for number in range(3000)]
    results = {
        "nodegrid:con": [*changes, change("replace", "nodegrid:con:item:last")],
        "deployd:web": Result.failure("No answer."),
    }
    text = markdown.render(report_of(results))
    code, prose = parse(text)
    assert 60_000 < len(text.encode()) <= markdown.MAX_BYTES < GITHUB_LIMIT
    assert CUT in prose[2]
    assert "Not planned (1)" in prose
    assert any(re.fullmatch(r"Left out here: \d{4} lines\.", line) for line in prose)
    if action == "create":
        assert "last will be replaced" in code
        assert "No answer." in code
        assert prose[-1] == "</details>"


@pytest.mark.parametrize("summary", ["`" * 100_000 + "\nlast", "error\n" * 100_000], ids=["wide", "tall"])
def test_a_long_error_fits(summary):
    text = markdown.render(Report("failed", summary, {}, []))
    assert (len(text.encode()) <= markdown.MAX_BYTES, CUT in text) == (True, True)
    assert summary.split()[-1] in parse(text)[0]
