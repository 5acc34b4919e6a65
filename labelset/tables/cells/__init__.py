"""Single cells become values. Nothing here needs Arrow, so small requests never load it."""
