"""JSON text and its values, as bodies and files share them."""
