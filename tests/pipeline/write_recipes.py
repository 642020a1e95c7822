"""Regenerate the tables of docs/recipes.md from the schema."""

from pathlib import Path

from hwnleq.config.documentation import format_settings

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"
MARKER = "<!-- From here on, `python -m tests.pipeline.write_recipes` writes this page. -->\n\n"


def render_page():
    return PAGE.read_text().partition(MARKER)[0] + MARKER + format_settings()


if __name__ == "__main__":
    PAGE.write_text(render_page())
