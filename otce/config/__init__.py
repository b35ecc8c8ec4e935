"""The schema of every setting: dataclasses, free of torch."""
