"""Mulan's XML list of the columns that are labels."""

from xml.etree.ElementTree import ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from labelset.errors import InvalidDataError
from labelset.messages import cause

_EXAMPLE = '<labels><label name="beach"/></labels>'


def label_names(xml: bytes) -> tuple[str, ...]:
    """Every label, however deeply it is nested."""
    try:
        root = fromstring(xml.lstrip(), forbid_dtd=True)
    except DefusedXmlException:
        raise InvalidDataError("labels_xml has a DOCTYPE. Remove it.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InvalidDataError(
            f"labels_xml is not valid XML ({cause(error)}). Write it as {_EXAMPLE}."
        ) from None
    names = [e.get("name", "").strip() for e in root.iter() if e.tag.rpartition("}")[2] == "label"]
    if not names or not all(names):
        raise InvalidDataError(f"labels_xml must give each label a name, as in {_EXAMPLE}.")
    return tuple(dict.fromkeys(names))
