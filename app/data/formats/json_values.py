from app.data.json.values import array, category, check_feature_types, names, number

__all__ = ["array", "category", "check_feature_types", "names", "number"]
