"""Request bodies, JSON or multipart, turned into validated fields and a way to read their rows."""
