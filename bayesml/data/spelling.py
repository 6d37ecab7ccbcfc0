"""Text that would be misread as levels: ids, numbers or dates that were not parsed, and one level spelled two ways."""

import re
import unicodedata
from collections.abc import Hashable, Sequence

from bayesml.errors import listing

ID_ROWS, ID_SHARE = 100, 0.9  # with so many rows, and this share of them distinct, text is an id
PARSED_SHARE = 0.9  # of the distinct values. It leaves room for typing slips, and "1, 2, 3+" falls well short.
# What people, spreadsheets and statistics packages write for a missing number. It counts neither for nor against.
MISSING_MARKS = {"n/a", "na", "n.a.", "nan", "null", "?", ".", "-", "--", "–", "—", "#n/a", "#div/0!", "#value!"}

# The patterns match text that `spelling_of` has put in lower case, without spaces.
_CURRENCY = r"(?:[a-z]{0,2}[$£¥\u20a0-\u20cf]|[¢¤฿元円]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|kr\.?|zł|kč)"
_DIGITS = r"(?:(?:\d{1,3}(?:[.,'’_]\d{2,3})*[.,'’_]\d{3}|\d+)(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"['(]?[-+−–]?{_CURRENCY}?[-+−(]?(?:{_DIGITS}|inf)[%‰]?\)?{_CURRENCY}?[-)]?")
_CODE = re.compile(r"0\d+")
_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:[12]\d)?\d\d"
_NAMED_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)"
)
_DATE_FORMS = (
    rf"{_YEAR}[-/年]{_MONTH}[-/月]{_DAY}日?",
    rf"(?:{_DAY}[-/]{_MONTH}|{_MONTH}[-/]{_DAY})[-/]{_YEAR}",
    rf"(?:{_DAY}\.{_MONTH}|{_MONTH}\.{_DAY})\.[12]\d{{3}}|[12]\d{{3}}\.{_MONTH}\.{_DAY}\.?",
    r"[0-3]\d\.[01]\d\.\d\d",  # with dots and a short year, only the padding tells a date from a version such as 1.2.10
    rf"{_DAY}(?:st|nd|rd|th)?[-/.]?{_NAMED_MONTH}[-/.,]?{_YEAR}",
    rf"{_NAMED_MONTH}[-/.]?{_DAY}(?:st|nd|rd|th)?(?:[-/,]{_YEAR}|[12]\d{{3}})",
    rf"[12]\d{{3}}[-/.]?{_NAMED_MONTH}[-/.]?{_DAY}",
)
_DATE = re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?)?(?:{'|'.join(_DATE_FORMS)})(?:[t,]?\d\d?:\d\d.*)?")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))  # a soft hyphen, and marks of no width
_WHOLE = re.compile(r"(-?\d+)\.0+")


def spelling_of(level: Hashable) -> str:
    """What is left of a level without its case, spaces, Unicode form and type. 7, "7" and "7.0" all give "7"."""
    text = level.decode(errors="replace") if isinstance(level, bytes) else str(level)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    text = "".join(text.casefold().split())
    return whole[1] if text.endswith("0") and (whole := _WHOLE.fullmatch(text)) else text


def respelled(what: str, level: Hashable, other: Hashable) -> ValueError:
    """The error for two levels with one `spelling_of`. `what` names their column."""
    return ValueError(
        f"{what} has both {level!r} and {other!r}, in these rows or in the training data, and they differ only in "
        "case, spaces, Unicode form or type. Spell them alike (for example with .str.strip().str.lower()), or give "
        "the column a categorical type to keep them apart."
    )


def require_true_levels(name: Hashable, levels: Sequence[Hashable], n_rows: int) -> None:
    """Refuse text that is really numbers, dates or an id."""
    if parsed := _unparsed_values(levels):
        strays = [level for level in levels if level is not None and level not in parsed]
        found = f"such as {listing(list(parsed)[:2])}"
        remedy = "or make it categorical to keep its levels"
        if sum(map(bool, map(_DATE.fullmatch, parsed.values()))) > len(parsed) / 2:
            raise ValueError(f"Column {name!r} holds dates as text, {found}. Convert it with pd.to_datetime, {remedy}.")
        raise ValueError(
            f"Column {name!r} is text, but holds numbers{f' except for {listing(strays)}' if strays else ''}, {found}. "
            "Read the file with thousands=, decimal= and na_values=, or strip any currency and percent signs and "
            f"convert it with pd.to_numeric, {remedy}."
        )
    if n_rows >= ID_ROWS and len(levels) > ID_SHARE * n_rows:
        raise ValueError(
            f"Column {name!r} is text, and nearly every row has its own value ({listing(levels[-2:])}, ...). Drop it "
            "if it is an id, convert it if it holds numbers or dates, or make it categorical to keep these levels."
        )


def _unparsed_values(levels: Sequence[Hashable]) -> dict[Hashable, str]:
    """The levels that are numbers or dates, with their spellings, if nearly all are. Otherwise none."""
    found, others = {}, []
    for level in levels:
        if level is None or (text := spelling_of(level)) in MISSING_MARKS:
            continue
        if _DATE.fullmatch(text) or (_NUMBER.fullmatch(text) and not _CODE.fullmatch(text)):
            found[level] = text
        else:
            others.append(text)
            if len(others) > (1 - PARSED_SHARE) * len(levels):  # the rest cannot make up for these
                return {}
    texts = [*found.values(), *others]
    return found if len(found) > PARSED_SHARE * len(texts) and not _are_padded_codes(texts) else {}


def _are_padded_codes(texts: list[str]) -> bool:
    """Whether these are digits of one width, padded with zeros. Of postal codes, only a few need the padding."""
    digits = [text for text in texts if text.isdigit()]
    return len(digits) > len(texts) / 2 and len(set(map(len, digits))) == 1 and any(map(_CODE.fullmatch, digits))
