"""What an array measures: its variable, its units, and the level that it was taken at."""

import re
from collections import Counter
from typing import Any, TypeAlias

Quantity: TypeAlias = dict[str, str]
"""`variable`, `units`, and each level by the name of its coordinate, as far as a file states."""

_FACTOR = re.compile(r"(/?)\s*([a-z%]+)(?:\^|\*\*)?([-+]?\d+)?")
_DEGREES = re.compile(r"(?:°|\bdeg(?:ree)?s?)[ _]*(?=(?:[ckf]|celsius|kelvin|fahrenheit)\b)")
_SPELLINGS = {
    "k": "kelvin",
    "c": "celsius",
    "f": "fahrenheit",
    "m": "meter metre",
    "mm": "millimeter millimetre",
    "cm": "centimeter centimetre",
    "km": "kilometer kilometre",
    "s": "sec second",
    "h": "hr hour",
    "d": "day",
    "kg": "kilogram",
    "w": "watt",
    "pa": "pascal",
    "hpa": "mb mbar millibar hectopascal",
    "%": "percent",
    "": "none unitless dimensionless fraction",
}
_SYMBOLS = {
    word + plural: symbol
    for symbol, words in _SPELLINGS.items()
    for word in words.split()
    for plural in ("", "s")
}


def first_difference(new: Quantity, known: Quantity, any_variable: bool = False) -> str | None:
    """The first key that both state, and in which they differ."""
    for key, value in new.items():
        if value == known.get(key, value) or (key == "variable" and any_variable):
            continue
        plain = plain_units if key == "units" else str.lower
        if plain(value) != plain(known[key]):
            return key
    return None


def plain_units(units: str) -> tuple[Any, ...]:
    """The same for two spellings of one unit, such as `m/s` and `m s**-1`."""
    text = _DEGREES.sub("", units.lower()).replace(" per ", "/")
    text = re.sub(r"/\s*\((.*?)\)", lambda below: "/" + re.sub(r"[ .]+", "/", below[1]), text)
    powers: Counter[str] = Counter()
    for divides, word, power in _FACTOR.findall(re.sub(r"\de[-+]?\d+", "", text)):
        powers[_SYMBOLS.get(word, word)] += int(power or 1) * (-1 if divides else 1)
    rest = re.sub(r"(?<![\d.])\.(?!\d)|[\s*_]", "", _FACTOR.sub("", text))
    scale = re.findall(r"\de[-+]?\d+", text) or [rest] * (rest not in ("", "1"))
    return *scale, *sorted(factor for factor in powers.items() if all(factor))
