from app.data.json.text import check_nesting, parse_json, parse_unchecked

__all__ = ["check_nesting", "parse_json", "parse_unchecked"]
