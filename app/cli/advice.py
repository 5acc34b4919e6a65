"""The service's advice names fields and routes; at the terminal the user has flags and verbs."""

import re

from labelset import LabelsetError

_NEXT_STEPS = {
    "unreachable": "Start one with `labelset serve`, or give its address with --url.",
    "wrong_service": "Check --url.",
    "connection_failed": "Try again.",
}
_PHRASES = {
    r"\b([Ss])et header to false": r"\1et --no-header",
    r"\b([Ss])et allow_empty to true": r"\1et --allow-empty",
    r"\b([Ss]et) (decimal|delimiter|encoding|sheet)\b": r"\1 --\2",
    r"\bcalibrate set to true": "--param calibrate=true",
    r"\b(accept|coverage)=": r"--\1 ",
    r"\?all=true": " --all",
    r"\(feature_types\)": "(--categorical)",
    r"\bfeature_types\b(?= keeps)": "--categorical or --text",
    r"\blabel_columns\b": "--labels",
    r"\b(ignore|keep)_columns\b": r"--\1",
    r"\bDELETE /models/([\w-]+)/aliases/([\w-]+)": r"`labelset delete \1 --alias \2`",
    r"\bGET /models/\S+/file": "`labelset export`",
    r"\bGET /jobs/(\w+)\?wait=\d+": r"`labelset jobs \1`",
    r"\bGET /(models|datasets|jobs)\b(?!/)": r"`labelset \1`",
    r"\bPOST /datasets/\S+/rows": "`labelset datasets add`",
    r"\bPOST /models/\S+/calibration": "`labelset calibrate`",
}
_LIKE_NAMED = re.compile(
    r"\b(allow_empty|date_order|feature_types|known_labels|label_values|labels_xml|tag_separator"
    r"|top_k|top_labels|(id|group|time|weight)_column)\b"
)
_FLAGS = {"label_columns": "labels", "ignore_columns": "ignore", "keep_columns": "keep"}
_QUOTED = re.compile(r"((?<!\w)'[^']*')")


def advice(error: LabelsetError) -> str:
    if error.code == "unauthorized":
        return "The service needs a valid key. Give it with --key, or in LABELSET_KEY."
    return f"{in_command_terms(error.detail)} {_NEXT_STEPS.get(error.code, '')}".rstrip()


def in_command_terms(message: str) -> str:
    """Names in quotes are the user's own, and are left alone."""
    parts = _QUOTED.split(message)
    parts[::2] = map(_reworded, parts[::2])
    return "".join(parts)


def _as_flag(option: re.Match[str]) -> str:
    name, _, value = option[1].partition("=")
    flag = _FLAGS.get(name, name).replace("_", "-")
    if name == "feature_types" and value:
        return f"--{value}"
    return {"": f"--{flag}", "true": f"--{flag}", "false": f"--no-{flag}"}.get(
        value, f"--{flag} {value}"
    )


def _reworded(text: str) -> str:
    text = re.sub(r"`([a-z_]+(?:=[^`]+)?)`", _as_flag, text)
    for phrase, replacement in _PHRASES.items():
        text = re.sub(phrase, replacement, text)
    return _LIKE_NAMED.sub(lambda field: f"--{field[0].replace('_', '-')}", text)
