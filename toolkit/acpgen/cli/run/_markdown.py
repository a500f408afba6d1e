"""Markdown that arrives in pieces. Finished blocks are printed once, and only the last is drawn again as it grows."""

from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.table import Table

from acpgen.rpc.errors import printable

# rich shows nothing for HTML, such as the `<T>` of `List<T>`, or for a link's definition, and no address for an image.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["reference", "image"])
_REPEATED_LINES = {"fence": 1, "table_open": 2}
"""For a block that is cut in two, how many of its first lines its second part needs too."""


class _WholeTable(TableElement):
    """rich would cut a long word in a cell short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class AgentMarkdown(Markdown):
    """Markdown that keeps an agent's line breaks and angle brackets, and shows where each link leads."""

    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"table_open": _WholeTable}

    def __init__(self, text: str, style: str = "none") -> None:
        super().__init__("", code_theme="ansi_dark", hyperlinks=False, style=style)
        self.parsed = _PARSER.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            token.content = printable(token.content)  # An entity, or an escape in a link, can stand for a control code.
            if token.type == "softbreak":
                token.type = "hardbreak"


def split_finished(text: str, most_lines: int, most_characters: int) -> tuple[str, str, bool]:
    """What can be printed for good, what may still change, and whether the cut between them is inside a block.

    A last block that is too long to draw again is cut as well.
    """
    lines = text.split("\n")
    # A line that is still growing could turn out to belong to the block before it.
    tokens = _PARSER.parse("\n".join(lines[:-1]) + "\n")
    blocks = [(token.map[0], token.type) for token in tokens if token.map and token.level == 0]
    start, kind = blocks[-1] if blocks else (0, "")
    last_block = "\n".join(lines[start:])
    if len(lines) - start <= most_lines and len(last_block) <= most_characters:
        return "\n".join(lines[:start]), last_block, False
    # The block is still open if one more line would belong to it.
    extended = _PARSER.parse("\n".join([*lines[start:-1], "x"]))
    is_open = sum(token.level == 0 and token.map is not None for token in extended) == 1
    repeated = lines[start : start + _REPEATED_LINES.get(kind, 0)] if is_open else []
    items = [token.map[0] for token in tokens if token.map and token.level == 1 and token.type == "list_item_open"]
    cut = items[-1] if items and items[-1] > start else len(lines) - 1
    if cut > start + len(repeated):
        return "\n".join(lines[:cut]), "\n".join(repeated + lines[cut:]), True
    cut = text.rfind(" ", len(text) - len(lines[-1]) // 2) + 1 or len(text)
    return text[:cut], "\n".join([*repeated, text[cut:]]), True
