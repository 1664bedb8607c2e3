"""The type of ids and labels that are written as text: one that keeps different values apart."""

import pyarrow as pa
import pyarrow.compute as pc

Forms = frozenset[str | int]
"""What has been seen in a column: kinds of cell, counts of decimal places, and types of time.

The forms of several batches or files are the union of their own.
"""
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_DECIMAL = r"^-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"
_CODE = r"^\d+E\d+$"
"""Such as the well 1E5 of a plate. No program writes a number so."""
_TIMES = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")]


def forms_of(cells: pa.Array, are_ids: bool) -> Forms:
    """`cells` are text, with null for a gap."""
    gaps = frozenset(["gap"] if cells.null_count else [])
    if _all(cells, _WHOLE):
        digits = pc.max(pc.binary_length(cells)).as_py() or 0
        return gaps | {form for form, most in (("whole", 0), ("long", 15)) if digits > most}
    if are_ids:
        return gaps | {_time(cells) or "text"}
    if not _all(cells, _DECIMAL):
        return frozenset(["text"])
    fractions = pc.extract_regex(cells.unique(), r"\.(?P<digits>\d*[1-9]\d*)").drop_null().field(0)
    padded = {"final zero"} if pc.ends_with(fractions, "0").true_count else set()
    codes = {"code"} if pc.match_substring_regex(cells, _CODE).true_count else set()
    return frozenset(["decimal", *padded, *codes, *pc.utf8_length(fractions).unique().to_pylist()])


def plain_type(forms: Forms, are_ids: bool) -> pa.DataType:
    """Numbers wherever the cells are numbers, as `range` compares them."""
    if forms <= {"whole", "long"}:
        return pa.int64()
    return pa.string() if are_ids or "text" in forms else pa.float64()


def naming_type(forms: Forms, are_ids: bool) -> pa.DataType:
    """1.1 and 1.10 are two labels, and 0.50 and 0.25 are numbers. Ids in ISO form are times."""
    # Floats would merge these.
    if "code" in forms or ("long" in forms and not forms <= {"whole", "long"}):
        return pa.string()
    if "final zero" in forms and sum(isinstance(form, int) for form in forms) > 1:
        return pa.string()
    for coarse, fine in (_TIMES[:2], _TIMES[2:]):
        if forms - {"gap"} and forms <= {str(coarse), str(fine), "gap"}:
            return fine if str(fine) in forms else coarse
    return plain_type(forms, are_ids)


def _time(cells: pa.Array) -> str | None:
    for kind in _TIMES if _all(cells[:1], r"^\d{4}-\d\d-\d\d") else ():
        try:
            cells.cast(kind)
        except pa.ArrowInvalid:
            continue
        return str(kind)
    return None


def _all(cells: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(cells, pattern).false_count
