"""The summary of a sweep or a search, as terminal text and as an HTML page."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

from hwnleq.reporting.escape import create_template_environment, replace_control_characters
from hwnleq.reporting.formatting import Verdict
from hwnleq.reporting.tables import TextTable


@dataclass(frozen=True)
class Overview:
    title: str
    verdict: Verdict
    caption: str  # the data split and the sources behind the tables and charts
    tables: list[TextTable]
    failures: list[str]

    def to_text(self) -> str:
        blocks = [[table.title, *table.to_lines()] for table in self.tables if table.rows]
        failures = [f"Failed: {failure}" for failure in self.failures]
        blocks.append([self.caption, *failures, self.verdict.headline, *self.verdict.sentences])
        return replace_control_characters("\n\n".join(map("\n".join, blocks)))

    def to_html(self, charts: Mapping[str, bytes], winner_directory: str | None = None) -> str:
        """`charts` are SVG by title. `winner_directory` is a run, relative to the page."""
        prefix = "data:image/svg+xml;base64,"
        images = {title: prefix + base64.b64encode(svg).decode() for title, svg in charts.items()}
        template = create_template_environment().get_template("overview.html")
        return template.render(overview=self, images=images, winner_directory=winner_directory)
