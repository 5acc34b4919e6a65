"""The first layer: models that score each label on its own."""
