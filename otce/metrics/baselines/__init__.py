"""The field's other transferability metrics."""
