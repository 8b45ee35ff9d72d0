"""The text of a rendered Wikipedia page."""

from __future__ import annotations

from bs4 import BeautifulSoup, Tag

_NOT_PROSE = (
    "script, style, table:not(.wikitable), figure, nav, sup.reference, sup.noprint, .mw-editsection, "
    ".hatnote, .dablink, .thumb, "
    ".navbox, .toc, #toc, .reflist, .refbegin, ol.references, .shortdescription, .mw-empty-elt, .metadata, "
    ".noprint, .gallery, .sistersitebox, #coordinates, .printfooter"
)


def paragraphs(page: str | bytes) -> list[str]:
    """Paragraphs and list items, then the rows of tables. Boxes, captions and footnote marks are left out."""
    content = _content(page)
    for formula in content.select(".mwe-math-element"):
        image = formula.find("img")
        formula.replace_with(str(image.get("alt", "")) if isinstance(image, Tag) else "")
    for line_break in content.find_all("br"):
        line_break.replace_with(" ")
    tables = [table.extract() for table in content.find_all("table")]
    rows = [
        " | ".join(cell.get_text() for cell in row.find_all(("th", "td")))
        for table in tables
        for row in table.find_all("tr")
    ]
    blocks = ("p", "li", "dd")
    prose = [block.get_text() for block in content.find_all(blocks) if not block.find_parent(blocks)]
    return [" ".join(text.split()) for text in prose + rows if text.strip()]


def meanings(page: str | bytes) -> list[str]:
    """The articles that a disambiguation page lists."""
    firsts = (
        item.select_one('a[href^="/wiki/"][title], a[rel~="mw:WikiLink"][title]')
        for item in _content(page).select("p, li")
    )
    titles = (
        str(link["title"]) for link in firsts if link is not None and "new" not in link.get_attribute_list("class")
    )
    return list(dict.fromkeys(title for title in titles if not title.startswith(("Special:", "Help:", "Wikipedia:"))))


def is_article(page: str | bytes) -> bool:
    """Returns whether the page came from a wiki, and not from a proxy or a login portal."""
    return b"mw-content-text" in (page.encode() if isinstance(page, str) else page)


def _content(page: str | bytes) -> Tag:
    soup = BeautifulSoup(page.decode(errors="replace") if isinstance(page, bytes) else page, "html.parser")
    content = soup.select_one("#mw-content-text") or soup
    for element in content.select(_NOT_PROSE):
        element.extract()
    return content
