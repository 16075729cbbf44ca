"""Numbers on equations, and links from the words "Figure 4.1" or "chapter 6" to what they name."""

import re
from textwrap import indent

_KINDS = "Figure|Table|Theorem|Lemma|Proposition"
_DISPLAY = re.compile(r"^( *)\$\$(.+?)\$\$[ ]*$", re.S | re.M)
_TAG = re.compile(r"\s*\\tag\{([\d.]+)\}")
_STATEMENT = re.compile(r"^\*\*(Theorem|Lemma|Proposition) (\d+\.\d+)\b[^*]*\*\*", re.M)
_CAPTION = re.compile(rf"\*\*({_KINDS}) (\d+\.\d+)\.\*\*")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
REFERENCE = re.compile(
    # Code, formulas, links, headings and the labels themselves are passed over.
    r"(?P<fence>`+).*?(?P=fence)|\$\$.+?\$\$|\$[^$]+\$|!?\[[^\]\n]*\][({][^)}]*[)}]|^#[^\n]*"
    rf"|\*\*(?:{_KINDS}) [\d.]+\*\*"
    rf"|\b(?P<kind>{_KINDS}|[Ee]quation|[Cc]hapter)(?P<plural>s)?\s"
    rf"{_NUMBER.pattern}(?(plural)(?:(?:,|,?\sand|\sto)\s{_NUMBER.pattern})*)",
    re.S | re.M,
)


def target(kind: str, number: str) -> str:
    """The anchor of a numbered thing.

    >>> target("Figure", "4.1"), target("chapter", "6")
    ('figure-4-1', 'chapter-06')
    """
    return f"{kind.lower()}-{number.replace('.', '-').zfill(2)}"


def caption_anchor(caption: str) -> str:
    """The anchor of the figure or table that this caption labels, or ""."""
    return target(*found.groups()) if (found := _CAPTION.match(caption)) else ""


def numbered(text: str) -> str:
    r"""Give anchors to theorems, and set each equation's `\tag` beside it."""

    def equation(found: re.Match[str]) -> str:
        # A line of a formula that starts with + or - would otherwise open a list.
        block = "$$" + " ".join(_TAG.sub("", found[2]).split()) + "$$"
        if tag := _TAG.search(found[2]):
            name = target("equation", tag[1])
            block = f"\n::: {{#{name} .equation}}\n{block}\n\n({tag[1]})\n:::\n"
        return indent(block, found[1])

    text = _STATEMENT.sub(lambda found: f"[{found[0]}]{{#{target(*found.groups())}}}", text)
    return _DISPLAY.sub(equation, text)


def linked(document: str) -> str:
    """Link each reference whose target is in the document; a run of some chapters lacks others.

    >>> linked("[a]{#table-2-1} Tables 2.1 and 3.1")
    '[a]{#table-2-1} Tables [2.1](#table-2-1) and 3.1'
    """
    anchors = set(re.findall(r"\{#([\w-]+)", document))

    def reference(found: re.Match[str]) -> str:
        def link(number: re.Match[str]) -> str:
            name = target(found["kind"], number[0])
            return f"[{number[0]}](#{name})" if name in anchors else number[0]

        return _NUMBER.sub(link, found[0]) if found["kind"] else found[0]

    return REFERENCE.sub(reference, document)
