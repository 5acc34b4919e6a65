"""When two spellings are one label."""

import re
import unicodedata

# Soft hyphen, zero-width space, direction marks, word joiner and byte-order mark.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def normal_form(name: str) -> str:
    """One spelling for names that look the same: composed accents, and single plain spaces."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", _INVISIBLE.sub("", name))
    return " ".join(name.split())


class Names:
    """Finds a name's place: as written, or else by its normal form.

    Older models may hold several forms of one name, and each must still match itself.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._exact = {name: place for place, name in enumerate(names)}
        self._normal = {normal_form(name): self._exact[name] for name in reversed(names)}

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def find(self, name: str) -> int | None:
        place = self._exact.get(name)
        return self._normal.get(normal_form(name)) if place is None else place
