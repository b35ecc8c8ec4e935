"""Cache keys, atomic writes, locks and format versions."""
