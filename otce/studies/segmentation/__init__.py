"""The correlation study on pixels."""
