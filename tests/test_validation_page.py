"""The command that fills the tables of docs/validation.md."""

from tests.benchmarks import release
from tests.benchmarks.tables import Target, at_most, figure


def test_every_table_of_the_page_has_a_part_and_every_part_a_table():
    page = release.PAGE.read_text(encoding="utf-8")
    marked = [name for found in release.TABLE.finditer(page) for name in found[2].split()]
    assert sorted(marked) == sorted(name for module in release.MODULES for name in module.PARTS)
    assert len(marked) == len(release.PARTS)


def test_a_failing_part_keeps_its_old_table_and_a_finished_one_is_not_run_again(tmp_path):
    def failing(work):
        yield {"n": 0}
        raise ValueError

    page, numbers = tmp_path / "page.md", iter(range(1, 5))
    template = (
        "<!-- part: bad first -->\nold\n<!-- end -->\nText\n<!-- part: first second -->\n{}<!-- end -->\n"
    )
    for _ in range(2):
        page.write_text(template.format("old\n"))
        parts = {"bad": failing} | dict.fromkeys(("first", "second"), lambda work: [{"n": next(numbers)}])
        assert release.measure(parts, tmp_path, page) == ["bad"]
        assert page.read_text() == template.format("| n |\n|---|\n| 1 |\n| 2 |\n")


def test_a_miss_is_bold_even_if_it_rounds_to_the_target():
    assert figure([3.96, 4.04, float("nan")], ".1f", "%", at_most(4)) == "4.0%, **4.0%**, **n/a**"
    assert figure([-0.04, -2], "+.1f", target=Target(-1, 1)) == "+0.0, **−2.0**"
