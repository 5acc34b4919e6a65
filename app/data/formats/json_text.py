from app.data.json.text import check_nesting

__all__ = ["check_nesting"]
