"""What a user can say about a file when it cannot be told from the file itself."""

import msgspec


class ReadOptions(msgspec.Struct, frozen=True):
    separator: str | None = None
    """One character, or `tab` or `space`."""
    decimal: str | None = None
    """`.` or `,`."""
    header_row: int | None = None
    """The line or sheet row that holds the column names, from 1. With 0 there is none."""
    sheet: str | None = None
    """The name of a workbook's sheet, or its position from 1."""
    encoding: str | None = None
    """A Python codec's name. The default is UTF-8."""
    format: str | None = None
    """One of `choose.FORMATS`. The default goes by the file's first bytes and its extension."""
    quote: str | None = None
    """`double` for delimited text whose cells may be quoted, or `none` if a quote is a character like any other."""
    tag_separator: str | None = None
    """The character between the tags of one label cell, or `none` if each cell is one class."""
