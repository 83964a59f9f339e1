"""A MkDocs hook that typesets LaTeX as MathML when the site is built, so that pages need no script and no network."""

import html
import re

from latex2mathml.converter import convert

# What pymdownx.arithmatex leaves for a script to typeset.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_content(content: str, **_: object) -> str:
    return _FORMULA.sub(_typeset, content)


def _typeset(found: re.Match[str]) -> str:
    tag, latex = found.groups()
    latex = html.unescape(latex).strip().replace("\\log ", "\\log\\, ")  # the converter leaves out this space
    mathml = convert(latex, display="block" if tag == "div" else "inline")
    return f'<{tag} class="formula">{mathml}</{tag}>'
