"""The page, tables and figures of a correlation study."""
