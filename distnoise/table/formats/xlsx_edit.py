"""Change cells and take out rows in a workbook's XML, and copy everything else.

Saving through openpyxl would lose each formula's stored result, charts and pictures, and would leave formulas
pointing at the wrong rows once rows are gone. Here references follow their rows, as they do in Excel.
"""

import codecs
import datetime
import html
import posixpath
import re
import shutil
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, BinaryIO
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from openpyxl.formula.translate import Translator
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import to_excel

from distnoise.table.formats.base import WouldChangeError

_LAST_ROW = 1_048_576
_NAMING_CELLS = ("table", "comments", "threadedComment", "pivotTable")
_WITH_FORMULAS = re.compile(r"(sheets|charts)/[^/]+\.xml$")
_ROW = re.compile(r"<((?:\w+:)?)row\b([^>]*?)(?:/>|>(.*?)</\1row>)", re.DOTALL)
_ROW_END = re.compile(r".*</(?:\w+:)?row>", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?)c\b([^>]*?)(?:/>|>(.*?)</\1c>)", re.DOTALL)
_ADDRESS = re.compile(r"""(\sr=["'])([A-Z]*)(\d+)""")
_CELL_ROW = re.compile(r"""(<(?:\w+:)?c\b[^>]*?\sr=["'][A-Z]+)\d+""")
_CELL_FORMULA = re.compile(r"<((?:\w+:)?f)\b([^>]*?)(?:/>|>([^<]*)</\1>)")
_UNWRITABLE = re.compile(r"[\0-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")
"""What XML would lose, and an underscore that would be taken for the start of such a character's escape."""
_ARRAY_FORMULA = re.compile(r"""<(?:\w+:)?f\b(?=[^>]*\st=["']array)[^>]*\sref=["']([A-Z\d:]+)""")
_FORMULA = re.compile(r"(<(?:\w+:)?(?:f|formula[12]?|definedName|sqref)(?:\s[^>]*)?(?<!/)>)([^<]+)")
_RANGED = re.compile(r"""<(?P<tag>[\w:]+)\b[^<>]*?\s(?:ref|sqref)=["'](?P<ranges>[^"']*)["'][^<>]*>""")
_REFERENCE = re.compile(
    r""""(?:[^"]|"")*"|(?<![\w.\]])(?P<sheet>(?:'(?:[^']|'')+'|[\w.]+)!)?"""
    r"(?:(?P<left>\$?[A-Z]{1,3}\$?|\$?(?=\d+:\$?\d))(?P<top>\d+)(?::(?P<right>\$?[A-Z]{0,3}\$?)(?P<bottom>\d+))?)"
    r"(?![\w(!\[])|'(?:[^']|'')*'|\[[^\]]*\]"
)


@dataclass(frozen=True)
class SheetEdits:
    sheet: str
    removed: list[int]
    """Row numbers, ascending."""
    cells: dict[int, dict[int, Any]]
    """New values by row and column number."""

    def moved(self, formula: str, is_on_sheet: bool) -> str:
        """The formula with its references to the edited sheet following their rows."""

        def move(reference: re.Match[str]) -> str:
            sheet = reference["sheet"] or ""
            names_sheet = sheet[:-1].strip("'").replace("''", "'").casefold() == self.sheet.casefold()
            if not reference["top"] or not (names_sheet if sheet else is_on_sheet):
                return reference[0]
            top, bottom = int(reference["top"]), int(reference["bottom"] or reference["top"])
            top -= bisect_left(self.removed, top)
            bottom -= bisect_right(self.removed, bottom) if bottom < _LAST_ROW else 0
            if bottom < top:
                return f"{sheet}#REF!"
            return f"{sheet}{reference['left']}{top}" + (
                f":{reference['right']}{bottom}" if reference["bottom"] else ""
            )

        return _REFERENCE.sub(move, formula)


def rewrite_workbook(stream: BinaryIO, edits: SheetEdits, out: BinaryIO) -> None:
    with zipfile.ZipFile(stream) as old, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as new:
        book = next(path for kind, path in _related(old, "").values() if kind == "officeDocument")
        parts = _related(old, book)
        sheet = next(
            parts[next(value for key, value in element.attrib.items() if key.endswith("}id"))][1]
            for element in ElementTree.fromstring(old.read(book)).iterfind("{*}sheets/{*}sheet")
            if element.get("name") == edits.sheet
        )
        attached = {path: kind for kind, path in _related(old, sheet).values()}
        is_changed = bool(edits.removed or edits.cells)
        # Excel builds its list of formula cells anew when there is none, and rejects one that is out of date.
        stale = {path for kind, path in parts.values() if kind == "calcChain" and is_changed}
        for entry in old.infolist():
            name = entry.filename
            if name in stale:
                continue
            with old.open(entry) as source, new.open(name, "w", force_zip64=entry.file_size > 2**30) as target:
                if name == sheet:
                    target.writelines(part.encode() for part in _edited_sheet(source, edits))
                elif is_changed and name == book:
                    target.write(_recalculating(_moved(source.read().decode(), edits, False)).encode())
                elif stale and name in ("[Content_Types].xml", _relations_path(book)):
                    target.write(re.sub(rb"<[^<>]*calcChain[^<>]*/>", b"", source.read()))
                elif edits.removed and attached.get(name) == "vmlDrawing":
                    target.write(_with_notes_moved(source.read(), edits))
                elif edits.removed and (attached.get(name) in _NAMING_CELLS or _WITH_FORMULAS.search(name)):
                    is_on_sheet = name in attached
                    target.writelines(_moved(part, edits, is_on_sheet).encode() for part in _parts(source))
                else:
                    shutil.copyfileobj(source, target)


def _recalculating(workbook: str) -> str:
    """Have formulas calculated on opening, since their stored results may rest on the old rows."""
    return re.sub(r"<(?:\w+:)?calcPr\b(?![^>]*fullCalcOnLoad)", r'\g<0> fullCalcOnLoad="1"', workbook)


def _with_notes_moved(drawing: bytes, edits: SheetEdits) -> bytes:
    """Move or drop the boxes of cell notes, which a drawing anchors to rows counted from 0."""

    def move(shape: re.Match[bytes]) -> bytes:
        row = re.search(rb"(?<=:Row>)\d+", shape[0])
        if row is None:
            return shape[0]
        above = bisect_left(edits.removed, int(row[0]) + 1)
        if above != bisect_right(edits.removed, int(row[0]) + 1):
            return b""
        return b"%s%d%s" % (shape[0][: row.start()], int(row[0]) - above, shape[0][row.end() :])

    return re.sub(rb"(?s)<(\w+):shape\b.*?</\1:shape>", move, drawing)


def _relations_path(part: str) -> str:
    return posixpath.join(posixpath.dirname(part), "_rels", posixpath.basename(part) + ".rels")


def _related(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and the path of each part that this one refers to, by ID."""
    if _relations_path(part) not in archive.namelist():
        return {}
    return {
        link.attrib["Id"]: (
            posixpath.basename(link.attrib["Type"]),
            posixpath.normpath(posixpath.join(posixpath.dirname(part), link.attrib["Target"])).lstrip("/"),
        )
        for link in ElementTree.fromstring(archive.read(_relations_path(part)))
    }


def _parts(source: IO[bytes]) -> Iterator[str]:
    """The XML in parts that end where a row does."""
    rest = ""
    for chunk in codecs.iterdecode(iter(lambda: source.read(2**20), b""), "utf-8"):
        rest += chunk
        if whole := _ROW_END.match(rest):
            yield whole[0]
            rest = rest[whole.end() :]
    yield rest


def _moved(xml: str, edits: SheetEdits, is_on_sheet: bool) -> str:
    if not edits.removed:
        return xml
    xml = _FORMULA.sub(lambda found: found[1] + escape(edits.moved(html.unescape(found[2]), is_on_sheet)), xml)
    return _with_ranges_moved(xml, edits) if is_on_sheet and "ref=" in xml else xml


def _with_ranges_moved(xml: str, edits: SheetEdits) -> str:
    """Merged cells, links, notes, filters and tables name their cells. They go when their cells do."""
    parts, copied = [], 0
    for element in _RANGED.finditer(xml):
        if element.start() < copied:
            continue
        ranges = [moved for one in element["ranges"].split() if (moved := edits.moved(one, True)) != "#REF!"]
        if ranges or element["tag"].endswith("selection"):
            parts += [xml[copied : element.start("ranges")], " ".join(ranges) or element["ranges"]]
            copied = element.end("ranges")
        else:
            parts.append(xml[copied : element.start()])
            closing = f"</{element['tag']}>"
            copied = element.end() if element[0].endswith("/>") else xml.index(closing, element.end()) + len(closing)
    xml = "".join([*parts, xml[copied:]])
    return re.sub(r"<((?:\w+:)?(?:mergeCells|hyperlinks|dataValidations))\b[^>]*>\s*</\1>", "", xml)


def _edited_sheet(source: IO[bytes], edits: SheetEdits) -> Iterator[str]:
    number, removed = 0, set(edits.removed)
    shared: dict[str, Translator] = {}

    def edit(row: re.Match[str]) -> str:
        nonlocal number
        prefix, attributes, cells = row[1], row[2], row[3] or ""
        address = _ADDRESS.search(attributes)
        number = int(address[3]) if address else number + 1
        if (removed or edits.cells) and "shared" in cells:
            cells = _unshared(cells, number, shared)
        if number in removed:
            return ""
        for column, value in edits.cells.get(number, {}).items():
            cells = _with_value(cells, prefix, column, number, value)
            attributes = re.sub(r"""\sspans=["'][^"']*["']""", "", attributes)
        if gone := bisect_left(edits.removed, number):
            attributes = _ADDRESS.sub(rf"\g<1>{number - gone}", attributes)
            cells = _CELL_ROW.sub(rf"\g<1>{number - gone}", cells)
        return f"<{prefix}row{attributes}>{cells}</{prefix}row>"

    for part in _parts(source):
        for covered in _ARRAY_FORMULA.findall(part) if "array" in part else ():
            left, top, right, bottom = range_boundaries(covered)
            if any(
                top <= row <= bottom and left <= column <= right for row in edits.cells for column in edits.cells[row]
            ):
                raise _formula_error(covered)
        yield _moved(_ROW.sub(edit, part), edits, is_on_sheet=True)


def _formula_error(address: str) -> WouldChangeError:
    return WouldChangeError(
        f"the formula that supplies the label in {address}. Paste the column as values, and scan again"
    )


def _numbered(cells: str) -> Iterator[tuple[int, re.Match[str]]]:
    column = 0
    for cell in _CELL.finditer(cells):
        address = _ADDRESS.search(cell[2])
        column = column_index_from_string(address[2]) if address else column + 1
        yield column, cell


def _unshared(cells: str, row: int, shared: dict[str, Translator]) -> str:
    """Write out formulas that are stored once for many cells, as the cell that holds one may go."""
    parts, copied = [], 0
    for column, cell in _numbered(cells):
        formula = _CELL_FORMULA.search(cells, *cell.span())
        if formula and (group := re.search(r"""\ssi=["'](\d+)""", formula[2])):
            address = f"{get_column_letter(column)}{row}"
            if formula[3]:
                shared[group[1]] = Translator("=" + html.unescape(formula[3]), address)
            text = escape(shared[group[1]].translate_formula(address)[1:])
            parts += [cells[copied : formula.start()], f"<{formula[1]}>{text}</{formula[1]}>"]
            copied = formula.end()
    return "".join([*parts, cells[copied:]])


def _with_value(cells: str, prefix: str, column: int, row: int, value: Any) -> str:
    start = end = len(cells)
    old = ""
    for position, cell in _numbered(cells):
        if position >= column:
            start, end = cell.span() if position == column else (cell.start(), cell.start())
            old = cell[2] if position == column else ""
            break
    style = "".join(re.findall(r"""\ss=["']\d+["']""", old))
    address = f"{get_column_letter(column)}{row}"
    if _CELL_FORMULA.search(cells, start, end):
        raise _formula_error(address)
    if value is None:
        kind, content = "n", ""
    elif isinstance(value, str):  # an inline string is never a formula, whatever it starts with
        text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", escape(value))
        kind, content = ("inlineStr", f'<{prefix}is><{prefix}t xml:space="preserve">{text}</{prefix}t></{prefix}is>')
    elif isinstance(value, datetime.date | datetime.time) and re.search(r"""\st=["']d["']""", old):
        kind, content = "d", f"<{prefix}v>{value.isoformat()}</{prefix}v>"
    else:
        number = value if isinstance(value, int | float) else to_excel(value)
        spelt = repr(int(number) if number == int(number) else number)
        kind, content = "b" if isinstance(value, bool) else "n", f"<{prefix}v>{spelt}</{prefix}v>"
    new = f'<{prefix}c r="{address}"{style} t="{kind}">{content}</{prefix}c>'
    return cells[:start] + new + cells[end:]
